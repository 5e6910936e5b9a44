// Package mcp offers the tools over the Model Context Protocol. The server keeps nothing of a
// connection in memory but its running calls, so a connection outlives a restart. The stdio
// transport is a relay to it.
package mcp

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/tool"
	"github.com/airlock-run/airlock/internal/version"
)

// versions are the revisions of the protocol that are spoken, newest first.
var versions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

const instructions = "These tools work in a Linux sandbox, on its own copy of the files. Paths are relative to its workspace. " +
	"The user gets the changes with `airlock diff` and `airlock apply`. The network is closed, but for hosts that the user has allowed."

// Server answers MCP messages.
type Server struct {
	Config   *config.Config
	Store    *store.Store
	Sessions *session.Manager
	Gateway  *gateway.Gateway
	Quota    *quota.Meter

	running sync.Map // callKey to context.CancelFunc
}

type callKey struct{ user, connection, request string }

// Peer is who sends a message, and about what.
type Peer struct {
	Caller     plan.Caller
	Connection string // from the answer to initialize
	Version    string // of the protocol, if it was stated
	// Session is the one to work in. Without it, the connection gets one of its own at its first call, with Profile.
	Session, Profile string
}

// Answer is what became of a message.
type Answer struct {
	Body          []byte // nil for a message that wants none
	Connection    string // set by initialize
	Tool, Session string // what was called, and where
}

// Handle answers one message. Its error is about the peer, and not the message.
func (s *Server) Handle(ctx context.Context, peer Peer, body []byte) (answer Answer, _ error) {
	m, flaw := parse(body)
	if flaw != nil {
		return Answer{Body: flaw}, nil
	}
	if m.Method != methodInitialize && peer.Version != "" && !slices.Contains(versions, peer.Version) {
		return answer, fault.New(fault.Invalid, "version %.20q of the protocol is not spoken here", peer.Version).Fix("use %s", versions[0])
	}
	if m.ID == nil || m.Method == "" {
		if cancel, ok := s.running.Load(callKey{peer.Caller.User, peer.Connection, string(m.Params.RequestID)}); ok && m.Method == methodCancelled {
			cancel.(context.CancelFunc)()
		}
		return answer, nil
	}
	switch m.Method {
	case "ping":
		answer.Body = m.result(struct{}{})
	case methodInitialize:
		if _, err := s.granted(peer); err != nil {
			return answer, err
		}
		answer.Body, answer.Connection = m.result(initialized(m.Params.ProtocolVersion)), store.NewID()
	case "tools/list":
		tools, err := s.granted(peer)
		if err != nil {
			return answer, err
		}
		answer.Body = m.result(listOf(tools))
	case methodCall:
		return s.call(ctx, peer, m)
	default:
		answer.Body = m.failure(codeNoMethod, "there is no such method")
	}
	return answer, nil
}

func initialized(asked string) (result initializeResult) {
	if result.ProtocolVersion = asked; !slices.Contains(versions, asked) {
		result.ProtocolVersion = versions[0]
	}
	result.ServerInfo.Name, result.ServerInfo.Version, result.Instructions = "airlock", version.String(), instructions
	return result
}

func (s *Server) granted(peer Peer) ([]*tool.Tool, error) {
	if peer.Session != "" {
		found, err := s.Sessions.Get(peer.Caller, peer.Session)
		if err != nil {
			return nil, err
		}
		peer.Profile = found.Info().Profile
	}
	profile, err := s.Config.Profile(cmp.Or(peer.Profile, config.DefaultProfile))
	return tool.NewGate(tool.Options{Profile: profile}, tool.State{}).Granted(), err
}

func (s *Server) call(ctx context.Context, peer Peer, m message) (answer Answer, _ error) {
	if peer.Connection == "" {
		return answer, errNoConnection
	}
	if tool.Find(m.Params.Name) == nil {
		return Answer{Body: m.failure(codeBadParams, "there is no such tool")}, nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	key := callKey{peer.Caller.User, peer.Connection, string(m.ID)}
	s.running.Store(key, cancel)
	defer s.running.Delete(key)

	var result api.ToolResult
	found, err := s.sessionOf(ctx, peer)
	if answer.Tool = m.Params.Name; err == nil {
		answer.Session = found.ID()
		result, err = s.dispatch(ctx, peer, found, m.Params.Name, m.Params.Arguments)
	}
	if err != nil {
		result = tool.Refusal(err)
	}
	answer.Body = m.toolResult(result)
	return answer, nil
}

func (s *Server) dispatch(ctx context.Context, peer Peer, found *session.Session, name string, arguments json.RawMessage) (none api.ToolResult, _ error) {
	profile, err := s.Config.Profile(found.Info().Profile)
	if err != nil {
		return none, err
	}
	shared := found.Local[gates]()
	gate, release, err := shared.acquire(found, peer.Connection, tool.Options{
		User: peer.Caller.User, Profile: profile, Gateway: s.Gateway, Quota: s.Quota,
		Session: func(context.Context) (*session.Session, error) { return found, nil },
	})
	if err != nil {
		return none, err
	}
	defer release()
	call, err := gate.Check(tool.Names(gate.Granted()), name, string(arguments))
	if err == nil {
		err = call.Admit()
	}
	if err != nil {
		return none, err
	}
	result := call.Run(ctx)
	if call.Effect == tool.ReadsWeb { // the taint is durable before the model sees the page
		err = shared.remember(ctx, found, peer.Connection, gate)
	}
	return result, err
}

var errNoConnection = fault.New(fault.Invalid, "the call has no %s header", api.MCPSessionHeader).Fix("send the one that initialize answered with")

func ownKey(peer Peer) string { return "mcp " + peer.Connection }

// served holds the id of each open connection's own session, so that one which is gone is not replaced by an empty one.
const served store.Reusable[string] = "mcp connection"

func servedName(peer Peer) string { return peer.Caller.User + " " + peer.Connection }

func (s *Server) sessionOf(ctx context.Context, peer Peer) (*session.Session, error) {
	if peer.Session != "" {
		return s.Sessions.Get(peer.Caller, peer.Session)
	}
	if own := s.Sessions.ByKey(peer.Caller.User, ownKey(peer)); own != nil {
		if state := own.Info().State; state != api.StateProvisioning && state != api.StateSetup {
			return own, nil
		}
	}
	if had, err := served.Has(ctx, s.Store, servedName(peer)); err != nil {
		return nil, err
	} else if had && s.Sessions.ByKey(peer.Caller.User, ownKey(peer)) == nil {
		return nil, fault.New(fault.NotFound, "this connection's session has expired or was removed, with its files").Fix("have the user connect anew, for an empty one")
	}
	// Setup may outlast a call. It goes on, and the next call joins it through the key.
	return Begin(func() (*session.Session, error) {
		ctx, request := context.WithoutCancel(ctx), api.CreateRequest{Profile: peer.Profile, Labels: map[string]string{"via": "mcp"}}
		own, err := s.Sessions.Create(ctx, peer.Caller, request, session.CreateOptions{IdempotencyKey: ownKey(peer)})
		if err != nil {
			return nil, err
		}
		return own, s.Store.Write(ctx, func(tx *store.Tx) error { return served.Put(tx, servedName(peer), own.ID()) })
	}).Await(ctx)
}

// Close ends a connection. A session of its own is kept if its workspace was written to, and otherwise removed.
func (s *Server) Close(ctx context.Context, peer Peer) error {
	if peer.Connection == "" {
		return errNoConnection
	}
	if own := s.Sessions.ByKey(peer.Caller.User, ownKey(peer)); own != nil {
		if _, err := own.End(ctx); err != nil && !fault.Is(err, fault.NotFound) {
			return err
		}
	}
	return s.Store.Write(ctx, func(tx *store.Tx) error { return served.Delete(tx, servedName(peer)) })
}
