// Package sweep reconciles the sessions' records with what the providers hold:
// it re-adopts what is valid, and removes the rest of this installation's resources.
package sweep

import (
	"context"
	"log"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/sleep"
)

const (
	width = 8
	// choreLimit keeps a session that is busy with something long from holding up the sweep.
	choreLimit = 5 * time.Minute
)

// Sweeper sweeps one installation.
type Sweeper struct {
	Sessions  *session.Manager
	Providers *sandbox.Providers
	Log       *log.Logger

	mu sync.Mutex // one sweep at a time
}

// Run sweeps at once and then at every interval, until ctx ends.
func (s *Sweeper) Run(ctx context.Context, interval time.Duration) {
	for {
		actions, err := s.Sweep(ctx, false)
		if err != nil && ctx.Err() == nil {
			s.Log.Printf("sweep: %s", fault.Describe(err))
		}
		for _, a := range actions {
			s.Log.Printf("sweep: %s %s %s: %s %s", a.Action, a.Kind, a.Name, a.Reason, a.Error)
		}
		if sleep.For(ctx, interval) != nil {
			return
		}
	}
}

// Sweep returns what it did or, in a dry run, would do. An action that fails
// says so, and is tried again by the next sweep.
func (s *Sweeper) Sweep(ctx context.Context, dryRun bool) ([]api.SweepAction, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var actions []api.SweepAction
	perform := func(chores []session.Chore) { actions = append(actions, do(ctx, chores, dryRun)...) }

	perform(s.Sessions.Chores())
	names, err := s.Providers.Used(ctx)
	for _, name := range names {
		rounds, err := s.reconcile(ctx, name)
		if err != nil {
			actions = append(actions, api.SweepAction{Action: "list", Kind: "provider", Name: name, Error: fault.Describe(err)})
		}
		for _, chores := range rounds {
			perform(chores)
		}
	}
	if !dryRun {
		actions = append(actions, s.collect(ctx)...)
	}
	return actions, err
}

// collect frees stored content. It comes last, after what needed it has gone.
func (s *Sweeper) collect(ctx context.Context) []api.SweepAction {
	freed, err := s.Sessions.CollectContent(ctx)
	action := api.SweepAction{Action: "remove", Kind: "content", Name: api.Size(freed >> 10 << 10).String(), Reason: "no tree needs it"}
	if err != nil {
		action.Error = fault.Describe(err)
	} else if freed == 0 {
		return nil
	}
	return []api.SweepAction{action}
}

// reconcile returns one provider's chores in rounds: sandboxes must go before what they use.
func (s *Sweeper) reconcile(ctx context.Context, name string) ([][]session.Chore, error) {
	p, err := s.Providers.ForCleanup(ctx, name)
	if err != nil {
		return nil, err
	}
	resources, err := p.List(ctx)
	if err != nil {
		return nil, err
	}
	claims := s.Sessions.Claims(name, p)
	first := claims.Mismatches(ctx, resources)
	var second []session.Chore
	for _, resource := range resources {
		if claims.Has(resource.Name) {
			continue
		}
		orphan := func(remove func(context.Context, string) error) session.Chore {
			return session.Chore{
				Action: "remove", Kind: string(resource.Kind), Name: resource.Name, Reason: "no session holds it",
				Do: func(ctx context.Context) error { return remove(ctx, resource.Name) },
			}
		}
		switch committer, _ := p.(provider.Committer); resource.Kind {
		case provider.KindSandbox:
			first = append(first, orphan(claims.RemoveSandbox))
		case provider.KindVolume:
			second = append(second, orphan(p.RemoveVolume))
		case provider.KindLayer:
			second = append(second, orphan(committer.RemoveLayer))
		}
	}
	return [][]session.Chore{first, second}, nil
}

func do(ctx context.Context, chores []session.Chore, dryRun bool) []api.SweepAction {
	actions := make([]api.SweepAction, len(chores))
	var group errgroup.Group
	group.SetLimit(width)
	for i, chore := range chores {
		if actions[i] = chore.SweepAction; dryRun {
			continue
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, choreLimit)
			defer cancel()
			if err := chore.Do(ctx); err != nil {
				actions[i].Error = fault.Describe(err)
			} else if chore.Moot != nil && chore.Moot() {
				actions[i] = api.SweepAction{}
			}
			return nil
		})
	}
	_ = group.Wait()
	return slices.DeleteFunc(actions, func(a api.SweepAction) bool { return a == api.SweepAction{} })
}
