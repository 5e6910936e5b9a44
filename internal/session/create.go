package session

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/store"
)

// CreateOptions are the parts of a call to Create that are not the request.
type CreateOptions struct {
	// IdempotencyKey makes a repeated call return the session of the first.
	IdempotencyKey string
	// Progress hears events, status lines and setup's output, one at a time, and
	// never after Create returns. It must not keep Output.
	Progress func(api.Progress)

	// Term, of which Length and Then count, begins when the session is ready.
	Term  Term
	Notes Notes
	// Amend adjusts the checked plan, and Snapshot names the files to start from. Only Create reads them.
	Amend    func(*plan.Plan) error
	Snapshot string
	// Surroundings has Fork copy all the files, as a snapshot does, and not only the volume's.
	Surroundings bool
}

// Create makes a session and takes it to its agent phase. If setup fails, the
// error is a fault.SetupFailed and the session is returned too, with its log.
// After any other failure nothing is left.
func (m *Manager) Create(ctx context.Context, caller plan.Caller, request api.CreateRequest, options CreateOptions) (*Session, error) {
	order, err := m.planner.Plan(caller, request)
	if err == nil && options.Amend != nil {
		err = options.Amend(&order.Plan)
	}
	if err != nil {
		return nil, err
	}
	return m.create(ctx, caller.User, order, options, func(ctx context.Context, s *Session) error {
		if options.Snapshot != "" {
			return s.startFromSnapshot(ctx, options.Snapshot)
		}
		if err := s.verifyKeys(ctx); err != nil {
			return err
		}
		return s.provision(ctx, &order.Secrets)
	})
}

// create registers a session, has build bring it to its agent phase, and undoes it if that fails.
func (m *Manager) create(ctx context.Context, owner string, order plan.Order, options CreateOptions, build func(context.Context, *Session) error) (*Session, error) {
	s := m.newSession(store.Session{
		ID: store.NewID(), Owner: owner, Name: order.Name, RequestKey: options.IdempotencyKey,
		State: api.StateProvisioning, CreatedAt: time.Now(),
	})
	s.rec = record{Plan: order.Plan, Labels: order.Labels, Retention: order.Retention, UsedAt: s.created, Term: options.Term, Notes: options.Notes}
	s.network, s.traffic.log = network{credentials: order.Secrets.Credentials, setupSecrets: order.Secrets.Values()}, new(gateway.Log)
	if s.requestKey != "" {
		s.rec.Digest = digest(order)
	}
	ctx, unlock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if earlier, err := m.claim(ctx, s); earlier != nil || err != nil {
		return earlier, err
	}
	defer s.reportTo(options.Progress)()
	defer s.locals.Delete((*setupTail)(nil))

	s.emit(api.EventCreated, "")
	err = build(ctx, s)
	if err == nil {
		return s, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	message := order.Secrets.Masker().String(err.Error())
	if state, _ := s.view(); state != api.StateSetup {
		if cleanupErr := s.destroy(ctx); cleanupErr != nil {
			m.log.Printf("remove half-made session %s: %v", s.id, cleanupErr)
		}
		return nil, fault.New(fault.KindOf(err), "%s", message).Fix("%s", fault.HintOf(err))
	}
	if ctx.Err() != nil {
		message = "setup was interrupted: " + message
	}
	if cleanupErr := errors.Join(s.dropResources(ctx), s.failSetup(ctx, message)); cleanupErr != nil {
		m.log.Printf("clean up after the setup of session %s: %v", s.id, cleanupErr)
	}
	return s, s.setupFailure(fault.HintOf(err))
}

// claim registers a new session. If its idempotency key is taken, it returns the earlier session instead.
func (m *Manager) claim(ctx context.Context, s *Session) (*Session, error) {
	for {
		taken := m.register(s)
		if taken == nil {
			return nil, nil
		}
		state, rec := taken.view()
		switch {
		case s.requestKey != "" && taken.requestKey == s.requestKey:
			if rec.Digest != s.rec.Digest {
				return nil, fault.New(fault.Conflict, "that idempotency key was used for a different request").Fix("use a new key for each session")
			}
			err := taken.locked(ctx, func(context.Context) error {
				if state, _ := taken.view(); state == api.StateSetupFailed {
					return taken.setupFailure("")
				}
				return nil
			})
			if !fault.Is(err, fault.NotFound) { // else the first try left nothing, and this one takes its place
				return taken, err
			}
		case state == api.StateSetupFailed: // trying again under the same name is the natural next step
			if err := taken.Remove(ctx, true); err != nil && !fault.Is(err, fault.NotFound) {
				return nil, err
			}
		default:
			return nil, fault.New(fault.Exists, "there is already a session named %q", s.name).Fix("choose another name, or run `airlock rm %s`", s.name)
		}
	}
}

func digest(order plan.Order) string {
	order.Secrets = plan.Secrets{}
	encoded, _ := json.Marshal(order) // an Order always encodes
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

// reportTo sends the session's progress to a caller until stop is called.
func (s *Session) reportTo(progress func(api.Progress)) (stop func()) {
	var serial sync.Mutex
	s.update(func() {
		s.report = func(step api.Progress) {
			serial.Lock()
			defer serial.Unlock()
			if progress != nil {
				progress(step)
			}
		}
	})
	return func() {
		s.update(func() { s.report = nil })
		serial.Lock()
		defer serial.Unlock()
		progress = nil
	}
}

func (s *Session) interruptCreation(cause error) {
	s.update(func() {
		if creating(s.state) {
			s.interrupt(cause)
		}
	})
}

// failSetup closes the way to the agent phase. The session gives up its files,
// which may hold a secret, and keeps its log.
func (s *Session) failSetup(ctx context.Context, reason string) error {
	s.emit(api.EventSetupFailed, "%s", reason)
	s.update(func() {
		s.moveTo(api.StateSetupFailed, reason)
		s.rec.Sandbox, s.rec.Volume, s.rec.Layer, s.rec.Files = "", "", "", files{}
		s.rec.UsedAt, s.network = time.Now(), network{}
		if s.rec.Retention.Transient {
			s.rec.Retention.TTL = min(s.rec.Retention.TTL, api.Duration(24*time.Hour))
		}
	})
	return s.save(ctx)
}

func (s *Session) setupFailure(hint string) error {
	_, rec := s.view()
	return fault.New(fault.SetupFailed, "%s", rec.Reason).Fix("%s", cmp.Or(hint, "its output is kept in `airlock logs "+s.id+"`"))
}
