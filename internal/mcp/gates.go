package mcp

import (
	"context"
	"slices"
	"sync"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/tool"
)

const (
	// maxTainted bounds the connections of one session that may read the web, since no taint is ever forgotten.
	maxTainted = 1000
	// withAddresses is how many of them, the latest to read it, also keep the addresses that they may fetch.
	withAddresses = 16
)

type remembered struct {
	Connection string     `json:"connection"`
	Gate       tool.State `json:"gate"`
}

// tainted holds the gates of a session's connections that have read the web. Any other gate has nothing to remember.
const tainted session.Note[[]remembered] = "mcp"

// gates lets the calls that one connection makes at once share a gate.
type gates struct {
	mu    sync.Mutex
	inUse map[string]*sharedGate
}

type sharedGate struct {
	*tool.Gate
	calls int
}

func (g *gates) acquire(s *session.Session, connection string, options tool.Options) (_ *tool.Gate, release func(), _ error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	shared := g.inUse[connection]
	if shared == nil {
		all, err := tainted.Get(s)
		if err != nil {
			return nil, nil, err
		}
		var state tool.State
		if i := slices.IndexFunc(all, func(r remembered) bool { return r.Connection == connection }); i >= 0 {
			state = all[i].Gate
		}
		if shared = (&sharedGate{Gate: tool.NewGate(options, state)}); g.inUse == nil {
			g.inUse = map[string]*sharedGate{}
		}
		g.inUse[connection] = shared
	}
	shared.calls++
	return shared.Gate, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if shared.calls--; shared.calls == 0 {
			delete(g.inUse, connection)
		}
	}, nil
}

func (g *gates) remember(ctx context.Context, s *session.Session, connection string, gate *tool.Gate) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	all, err := tainted.Get(s)
	if err != nil {
		return err
	}
	if all, err = withLatest(all, remembered{connection, gate.State()}); err != nil {
		return err
	}
	return tainted.Set(ctx, s, all)
}

func withLatest(all []remembered, latest remembered) ([]remembered, error) {
	all = slices.DeleteFunc(all, func(r remembered) bool { return r.Connection == latest.Connection })
	if len(all) == maxTainted {
		return nil, fault.New(fault.Exhausted, "%d connections to this session have read the web", maxTainted).Fix("use a new session")
	}
	if older := len(all) - withAddresses; older >= 0 {
		all[older].Gate.Addresses = nil
	}
	return append(all, latest), nil
}
