package mcp

import (
	"context"
	"slices"
	"sync"

	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/tool"
)

// maxRemembered bounds the tainted connections that one session remembers. The one that read the web longest ago goes first.
const maxRemembered = 16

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
	all = slices.DeleteFunc(all, func(r remembered) bool { return r.Connection == connection })
	all = append(all, remembered{connection, gate.State()})
	return tainted.Set(ctx, s, all[max(0, len(all)-maxRemembered):])
}
