package session

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/workspace"
)

// Options are the parts that a Manager works with. It closes none of them.
type Options struct {
	Config     *config.Config
	Planner    *plan.Planner
	Store      *store.Store
	Providers  *sandbox.Providers
	Workspaces *workspace.Store
	Gateway    *gateway.Gateway
	Quota      *quota.Meter
	Log        *log.Logger
	Observe    func(api.Timing) // hears every stage's time
}

// Manager holds an installation's sessions. Memory is the authority while it
// runs, and the store is brought up to date before a change is acknowledged.
type Manager struct {
	config     *config.Config
	planner    *plan.Planner
	db         *store.Store
	providers  *sandbox.Providers
	workspaces *workspace.Store
	gateway    *gateway.Gateway
	quota      *quota.Meter
	log        *log.Logger
	observe    func(api.Timing)
	pool       *sandbox.Pool
	inflight   *inflight
	reuse      reuse

	mu      sync.Mutex // never held while taking a session's
	byID    map[string]*Session
	byAlias map[alias]*Session
}

// alias is a session's name or its idempotency key, either being unique for its owner.
type alias struct{ owner, name, requestKey string }

func (s *Session) aliases() (all []alias) {
	if s.name != "" {
		all = append(all, alias{owner: s.owner, name: s.name})
	}
	if s.requestKey != "" {
		all = append(all, alias{owner: s.owner, requestKey: s.requestKey})
	}
	return all
}

// Open loads the stored sessions. It touches no sandbox: see Adopt.
func Open(ctx context.Context, o Options) (*Manager, error) {
	m := &Manager{
		config: o.Config, planner: o.Planner, db: o.Store, providers: o.Providers, gateway: o.Gateway,
		workspaces: o.Workspaces, quota: o.Quota, log: o.Log, observe: o.Observe,
		pool: sandbox.NewPool(o.Config.Pool.MaxRunning), inflight: newInflight(),
		byID: map[string]*Session{}, byAlias: map[alias]*Session{},
	}
	if err := m.loadReusables(ctx); err != nil {
		return nil, err
	}
	rows, err := m.db.Sessions(ctx)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		s := m.newSession(row)
		s.stored = true
		if err := json.Unmarshal(row.Record, &s.rec); err != nil {
			return nil, fault.New(fault.Internal, "the record of session %s is damaged: %w", row.ID, err).Fix("restore the database from a backup")
		}
		m.register(s)
		if creating(s.state) {
			if err := s.failSetup(ctx, "the server stopped before setup had finished"); err != nil {
				return nil, err
			}
		}
	}
	if err := each(m.tended(), func(s *Session) error { return s.confine(ctx) }); err != nil {
		return nil, err
	}
	for _, s := range m.tended() {
		s.update(func() { s.awaitTerm(0) })
	}
	return m, nil
}

func (m *Manager) newSession(row store.Session) *Session {
	return &Session{
		m: m, id: row.ID, owner: row.Owner, name: row.Name, requestKey: row.RequestKey, created: row.CreatedAt,
		state: row.State, turn: make(chan struct{}, 1), changed: make(chan struct{}),
	}
}

// register adds a session, or returns the one that has its idempotency key or its name.
func (m *Manager) register(s *Session) (taken *Session) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, a := range slices.Backward(s.aliases()) {
		if taken := m.byAlias[a]; taken != nil {
			return taken
		}
	}
	m.byID[s.id] = s
	for _, a := range s.aliases() {
		m.byAlias[a] = s
	}
	return nil
}

func (m *Manager) unregister(s *Session) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byID, s.id)
	for _, a := range s.aliases() {
		delete(m.byAlias, a)
	}
}

func (m *Manager) all() []*Session {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.byID))
}

// Get finds a session by its id or its name. Another user's is not found, unless
// the caller is an admin and gives its id.
func (m *Manager) Get(caller plan.Caller, ref string) (*Session, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.byID[ref]; s != nil && s.visibleTo(caller) {
		return s, nil
	}
	if s := m.byAlias[alias{owner: caller.User, name: ref}]; s != nil {
		return s, nil
	}
	return nil, notFound(ref)
}

func (s *Session) visibleTo(caller plan.Caller) bool {
	return (caller.Admin || s.owner == caller.User) && !s.scratch()
}

// Query chooses a page of sessions.
type Query struct {
	Match  func(api.Session) bool // nil matches all
	Oldest bool                   // oldest first, not newest
	Cursor string                 // from the previous page
	Limit  int                    // zero is no limit
}

// List returns the sessions that a caller may see, and the cursor of the next
// page if there is one. A cursor stays valid when its session is removed.
func (m *Manager) List(caller plan.Caller, query Query) (page []api.Session, next string, err error) {
	order := func(a, b *Session) int {
		if query.Oldest {
			a, b = b, a
		}
		return cmp.Or(cmp.Compare(b.created.UnixNano(), a.created.UnixNano()), cmp.Compare(b.id, a.id))
	}
	var after *Session
	if query.Cursor != "" {
		var nanos int64
		after = new(Session)
		if _, err := fmt.Sscanf(query.Cursor, "%d-%s", &nanos, &after.id); err != nil {
			return nil, "", fault.New(fault.Invalid, "%.80q is not a cursor", query.Cursor).Fix("pass the one that the previous page gave")
		}
		after.created = time.Unix(0, nanos)
	}
	sessions := slices.DeleteFunc(m.all(), func(s *Session) bool {
		return !s.visibleTo(caller) || (after != nil && order(s, after) <= 0)
	})
	slices.SortFunc(sessions, order)
	for _, s := range sessions {
		info := s.Info()
		if query.Match != nil && !query.Match(info) {
			continue
		}
		if query.Limit > 0 && len(page) == query.Limit {
			last := page[len(page)-1]
			return page, fmt.Sprintf("%d-%s", last.CreatedAt.UnixNano(), last.ID), nil
		}
		page = append(page, info)
	}
	return page, "", nil
}

// Load returns how many sessions have a running sandbox, and how many wait for one.
func (m *Manager) Load() (running, queued int) { return m.pool.Load() }

// States counts the sessions in each state.
func (m *Manager) States() map[api.State]int {
	counts := map[api.State]int{}
	for _, s := range m.all() {
		s.update(func() { counts[s.state]++ })
	}
	return counts
}

// Creating reports whether any session is on its way to the agent phase, which a restart would fail.
func (m *Manager) Creating() bool {
	counts := m.States()
	return counts[api.StateProvisioning]+counts[api.StateSetup] > 0
}

// Idle reports whether no session that the server tends has a process, so that it may leave.
func (m *Manager) Idle() bool {
	for _, s := range m.tended() {
		if state, _ := s.view(); creating(state) || awake(state) || state == api.StateFrozen {
			return false
		}
	}
	return true
}

// Adopt reconnects to the sandboxes that an earlier server left running.
func (m *Manager) Adopt(ctx context.Context) error {
	return each(m.tended(), func(s *Session) error { return s.reconcile(ctx) })
}

// ParkAll parks every session for good, and interrupts those that are being created or wait for a sandbox.
func (m *Manager) ParkAll(ctx context.Context) error {
	m.pool.Close(errStopping)
	return each(m.all(), func(s *Session) error {
		s.interruptCreation(errStopping)
		if err := s.Park(ctx); !fault.Is(err, fault.NotFound) {
			return err
		}
		return nil
	})
}

// Close drains the work under way, for as long as ctx allows, and lets go of the
// sandboxes. They keep running for the next server.
func (m *Manager) Close(ctx context.Context) error {
	err := m.inflight.drain(ctx)
	return errors.Join(err, m.saveSpares(ctx), each(m.all(), func(s *Session) error {
		if b := s.takeBox(); b != nil {
			b.disconnect()
			return s.save(ctx) // for the time of its last use
		}
		return nil
	}))
}

// each visits sessions, some at once, and returns all the failures.
func each(sessions []*Session, visit func(*Session) error) error {
	const width = 16
	failures := make([]error, len(sessions))
	slots := make(chan struct{}, width)
	var group sync.WaitGroup
	for i, s := range sessions {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			if err := visit(s); err != nil {
				failures[i] = fmt.Errorf("session %s: %w", s.id, err)
			}
		})
	}
	group.Wait()
	return errors.Join(failures...)
}
