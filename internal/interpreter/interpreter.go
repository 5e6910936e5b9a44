// Package interpreter runs code in stateful contexts. A context's kernel is an
// ordinary command of its session, so it has the session's environment and lives
// through a freeze and a restart of the server. One that has gone is started
// again by the next run, which says that its state was lost.
package interpreter

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/store"
)

const (
	maxContexts = 256
	maxCode     = 16 << 20
)

// Launch is how a context's kernel differs from the session's ordinary commands. The call that makes the context settles it.
type Launch struct {
	Root bool              `json:"root,omitempty"`
	Env  map[string]string `json:"env,omitempty"`
}

// Run runs code, and passes what happens to emit as it happens. What goes wrong
// in the code, a timeout included, is an event and not an error. If ctx ends or
// emit fails, the code is interrupted before Run returns.
func Run(ctx context.Context, s *session.Session, request api.CodeRequest, emit func(api.CodeEvent) error) error {
	return Launch{}.Run(ctx, s, request, emit)
}

// Run is the function Run, for a default context that may be new.
func (l Launch) Run(ctx context.Context, s *session.Session, request api.CodeRequest, emit func(api.CodeEvent) error) error {
	switch {
	case len(request.Code) > maxCode:
		return fault.New(fault.TooLarge, "the code is over the limit of %s", api.Size(maxCode)).Fix("put the data in a file")
	case strings.ContainsRune(request.Code, 0):
		return fault.New(fault.Invalid, "the code holds a NUL byte").Fix("write it as an escape")
	case request.Context != "" && request.Language != "":
		return fault.New(fault.Invalid, "both a context and a language were given").Fix("give only one")
	}
	if err := plan.CheckEnv(request.Env); err != nil {
		return err
	}
	wanted := api.CodeContext{ID: request.Context, Dir: request.Dir}
	if _, isDefault := runtimes[api.Language(wanted.ID)]; isDefault || wanted.ID == "" {
		language, err := parseLanguage(cmp.Or(request.Language, api.Language(wanted.ID)))
		if err != nil {
			return err
		}
		wanted.ID, wanted.Language = string(language), language
	}
	return with(ctx, s, entry{CodeContext: wanted, Launch: l}, func(k *kernel, lease *session.Lease) error { return k.run(ctx, lease, request, emit) })
}

// Create makes a context and starts its kernel.
func (l Launch) Create(ctx context.Context, s *session.Session, wanted api.CodeContext) (_ api.CodeContext, err error) {
	if wanted.Language, err = parseLanguage(wanted.Language); err != nil {
		return api.CodeContext{}, err
	}
	wanted.ID = store.NewID()
	return wanted, with(ctx, s, entry{CodeContext: wanted, Launch: l}, func(k *kernel, lease *session.Lease) error { return k.restart(ctx, lease) })
}

// List returns a session's contexts, oldest first. It does not wake the session.
func List(s *session.Session) ([]api.CodeContext, error) {
	t, err := tableOf(s)
	if err != nil {
		return nil, err
	}
	contexts := []api.CodeContext{}
	for _, entry := range t.entries() {
		contexts = append(contexts, entry.CodeContext)
	}
	return contexts, nil
}

// Restart ends what a context is running and clears its state. It keeps its id.
func Restart(ctx context.Context, s *session.Session, id string) error {
	return preempt(ctx, s, id, func(k *kernel, lease *session.Lease) error { return k.restart(ctx, lease) })
}

// Remove ends a context with all its processes.
func Remove(ctx context.Context, s *session.Session, id string) error {
	return preempt(ctx, s, id, func(k *kernel, lease *session.Lease) error {
		if err := k.stop(ctx, lease); err != nil {
			return err
		}
		k.table.drop(k)
		return k.table.save(ctx)
	})
}

// preempt acts on a context without waiting for its code to finish.
func preempt(ctx context.Context, s *session.Session, id string, act func(*kernel, *session.Lease) error) error {
	t, err := tableOf(s)
	if err != nil {
		return err
	}
	named := entry{ID: id}
	k, err := t.find(named)
	if err != nil {
		return err
	}
	lease, err := s.Use(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	if err := k.stop(ctx, lease); err != nil {
		return err
	}
	return with(ctx, s, named, act)
}

// with acts during a context's turn. The context is made if it is new and has a
// language, and is kept only if its kernel could be started.
func with(ctx context.Context, s *session.Session, wanted entry, act func(*kernel, *session.Lease) error) error {
	t, err := tableOf(s)
	if err != nil {
		return err
	}
	k, err := t.acquire(ctx, wanted)
	if err != nil {
		return err
	}
	defer func() {
		if k.process() == "" {
			t.drop(k)
		}
		<-k.turn
	}()
	lease, err := s.Use(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	defer s.Busy()()
	return act(k, lease)
}

// entry is what is stored of a context.
type entry struct {
	api.CodeContext
	Launch
	Process string `json:"process"` // its latest kernel, which may have gone
}

const stored session.Note[[]entry] = "contexts"

// table holds one session's contexts.
type table struct {
	load    sync.Once
	err     error
	session *session.Session
	saving  sync.Mutex // keeps saves in order

	mu      sync.Mutex // also guards each kernel's Process
	kernels []*kernel
}

func tableOf(s *session.Session) (*table, error) {
	t := s.Local[table]()
	t.load.Do(func() {
		var entries []entry
		t.session = s
		entries, t.err = stored.Get(s)
		for _, entry := range entries {
			t.add(entry).unsettled = true
		}
	})
	return t, t.err
}

func (t *table) add(entry entry) *kernel {
	k := &kernel{entry: entry, table: t, turn: make(chan struct{}, 1)}
	t.kernels = append(t.kernels, k)
	return k
}

func (t *table) find(wanted entry) (*kernel, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch i := slices.IndexFunc(t.kernels, func(k *kernel) bool { return k.ID == wanted.ID }); {
	case i >= 0:
		return t.kernels[i], nil
	case wanted.Language == "":
		return nil, fault.New(fault.NotFound, "there is no context %.80q", wanted.ID).Fix("list the session's contexts, or create one")
	case len(t.kernels) >= maxContexts:
		return nil, fault.New(fault.Exhausted, "the session has reached the limit of %d contexts", maxContexts).Fix("remove some")
	}
	return t.add(wanted), nil
}

// acquire waits for a context's turn.
func (t *table) acquire(ctx context.Context, wanted entry) (*kernel, error) {
	for {
		k, err := t.find(wanted)
		if err != nil {
			return nil, err
		}
		select {
		case k.turn <- struct{}{}:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if !k.dropped {
			return k, nil
		}
		<-k.turn
	}
}

// drop forgets a context whose turn the caller has.
func (t *table) drop(k *kernel) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k.dropped = true
	t.kernels = slices.DeleteFunc(t.kernels, func(other *kernel) bool { return other == k })
}

func (t *table) entries() (entries []entry) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, k := range t.kernels {
		if k.Process != "" {
			entries = append(entries, k.entry)
		}
	}
	return entries
}

func (t *table) save(ctx context.Context) error {
	t.saving.Lock()
	defer t.saving.Unlock()
	return stored.Set(ctx, t.session, t.entries())
}
