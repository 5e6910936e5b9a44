// Package sandbox gets a session a running sandbox and takes it away again: it
// names sandboxes, reuses them where it can, bounds how many run, and decides
// between parking and deleting.
package sandbox

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/provider"
)

// Name returns the name of the sandbox that a spec describes. It ends in a
// fingerprint of the configuration, so a sandbox can be reused exactly when its
// name is the same.
func Name(installation string, spec provider.Spec) string {
	labels := spec.Labels
	// Ports follow the egress policy, which changes under a running sandbox.
	spec.Name, spec.Labels, spec.Verifier, spec.Ports = "", provider.Labels{}, "", nil
	applied, _ := json.Marshal(spec) // a Spec always encodes
	sum := sha256.Sum256(fmt.Appendf(applied, "protocol %d", wire.Protocol))
	return fmt.Sprintf("%s%s-%s-%x", provider.NamePrefix(installation), labels.Session, labels.Phase, sum[:4])
}

// SessionOf returns the id of the session in a sandbox's name.
func SessionOf(installation, name string) string {
	id, _, _ := strings.Cut(strings.TrimPrefix(name, provider.NamePrefix(installation)), "-")
	return id
}

// Derive returns the secret that the installation's key gives for one purpose and
// one name, so that a restarted server has it again without storing it.
func Derive(key []byte, purpose, name string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(purpose + " " + name))
	return mac.Sum(nil)
}

// Request asks for a running sandbox.
type Request struct {
	Provider provider.Provider
	Spec     provider.Spec // with its Name; Acquire fills in the Verifier
	Stored   string        // the session's previous sandbox, if it may still exist
	Key      []byte        // the installation's

	Routes   wire.Routes
	Settings wire.Settings
	// Prepare runs on each new connection, beside the guest's configuration.
	Prepare func(context.Context, *link.Guest) error
	// ReconnectFailed hears why the stored sandbox is being replaced.
	ReconnectFailed func(error)
}

// Sandbox is a running sandbox with a connection to its guest.
type Sandbox struct {
	Name        string
	Guest       *link.Guest
	Info        wire.Info
	Reconnected bool // it is the stored sandbox, whether it had been stopped or not
}

// Acquire reconnects to the stored sandbox, starting it if it is stopped, or
// else makes a fresh one over the same volume. Callers do not overlap calls for one session.
func Acquire(ctx context.Context, r Request) (*Sandbox, error) {
	token := hex.EncodeToString(Derive(r.Key, "guest", r.Spec.Name))
	r.Spec.Verifier = wire.Verifier(token)

	if r.Stored == r.Spec.Name {
		box, err := r.open(ctx, token, r.reconnect)
		if err == nil {
			box.Reconnected = true
			return box, nil
		}
		if ctx.Err() != nil {
			return nil, context.Cause(ctx) // the caller left; that says nothing of the sandbox
		}
		r.ReconnectFailed(err)
	} else if r.Stored != "" {
		if _, err := Release(ctx, r.Provider, r.Stored, Incompatible); err != nil {
			return nil, err
		}
	}

	box, err := r.open(ctx, token, r.Provider.Create)
	if err != nil {
		_, _ = Release(ctx, r.Provider, r.Spec.Name, Broken) // what this misses, the sweep removes
		return nil, err
	}
	return box, nil
}

func (r *Request) reconnect(ctx context.Context, spec provider.Spec) (net.Conn, error) {
	status, err := r.Provider.Inspect(ctx, spec.Name)
	if err != nil {
		return nil, err
	}
	if freezer, ok := r.Provider.(provider.Freezer); ok && status.State == provider.Frozen {
		if err := freezer.Thaw(ctx, spec.Name); err != nil {
			return nil, err
		}
	}
	return r.Provider.Connect(ctx, spec)
}

func (r *Request) open(ctx context.Context, token string, dial func(context.Context, provider.Spec) (net.Conn, error)) (*Sandbox, error) {
	raw, err := dial(ctx, r.Spec)
	if err != nil {
		return nil, err
	}
	guest, err := link.Connect(ctx, raw, token, r.Routes)
	if err != nil {
		return nil, err
	}
	box := &Sandbox{Name: r.Spec.Name, Guest: guest}
	ctx, cancel := Patiently(ctx)
	defer cancel()
	var calls errgroup.Group
	calls.Go(func() error { return r.Prepare(ctx, guest) })
	box.Info, err = guest.Configure(ctx, r.Settings)
	if err = cmp.Or(err, calls.Wait()); err != nil {
		_ = guest.Close()
		return nil, err
	}
	return box, nil
}

// Patiently bounds a call that a healthy guest answers at once, so that a
// stalled one cannot hold up its session.
func Patiently(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, 30*time.Second, fault.New(fault.Unavailable, "the sandbox's guest stopped answering").Fix("try again"))
}
