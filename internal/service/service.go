// Package service assembles an installation's parts, for the front doors to call.
// It is the only package that names every provider.
package service

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/sweep"
	"github.com/airlock-run/airlock/internal/turn"
	"github.com/airlock-run/airlock/internal/workspace"
)

const (
	// drainLimit leaves a server time to stop within five seconds of being asked.
	drainLimit = 3 * time.Second
	// adoptionLimit is how long start-up waits for its first answers to be true.
	adoptionLimit = 5 * time.Second
)

// Options says which installation to open. The caller makes sure that no other server has it open.
type Options struct {
	Home     config.Home
	Config   config.Config
	Log      *slog.Logger
	OnTiming func(api.Timing)
}

// Service is an open installation.
type Service struct {
	Config    *config.Config
	Planner   *plan.Planner
	Store     *store.Store
	Images    *image.Store
	Providers *sandbox.Providers
	Gateway   *gateway.Gateway
	Quota     *quota.Meter
	Sessions  *session.Manager
	Turns     *turn.Worker
	Sweeper   *sweep.Sweeper

	home    config.Home
	closers []func() error // in the order of opening
}

// CheckSettings gives the reason why Open would refuse these settings. It has no side effect.
func CheckSettings(settings config.Config) error {
	return (&Service{Config: &settings}).readSettings(slog.New(slog.DiscardHandler))
}

// readSettings checks the settings, and builds the parts that need nothing else.
func (s *Service) readSettings(log *slog.Logger) (err error) {
	if s.Planner, err = plan.New(s.Config, slices.Sorted(maps.Keys(s.builders()))); err != nil {
		return err
	}
	if s.Gateway, err = newGateway(s.Config.Network, log); err != nil {
		return err
	}
	return cmp.Or(s.checkDefaultImage(), s.checkKubernetes(), quota.CheckSettings(&s.Config.Quota), turn.CheckSettings(s.Config))
}

// Open checks the settings, opens the installation and starts its sweeps.
func Open(ctx context.Context, o Options) (_ *Service, err error) {
	s := &Service{Config: &o.Config, home: o.Home}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.Close())
		}
	}()
	if err := s.readSettings(o.Log); err != nil {
		return nil, err
	}
	if err := checkDatabaseIsThere(o.Home); err != nil {
		return nil, err
	}
	if s.Store, err = store.Open(ctx, o.Home.Database()); err != nil {
		return nil, err
	}
	s.onClose(s.Store.Close)
	if s.Images, err = s.openImages(); err != nil {
		return nil, err
	}
	s.onClose(func() error { s.Images.Close(); return nil })
	s.Providers = sandbox.NewProviders(s.Store, s.builders(), s.Planner.AllowProvider)
	s.onClose(s.Providers.Close)
	if err := s.prepareKubernetes(ctx); err != nil {
		return nil, err
	}
	lines := slog.NewLogLogger(o.Log.Handler(), slog.LevelInfo)

	workspaces, err := workspace.Open(contentDir(o.Home))
	if err != nil {
		return nil, err
	}
	s.onClose(workspaces.Close)
	s.Quota, err = quota.Open(ctx, quota.Options{Config: s.Config, Store: s.Store, Log: o.Log, Transport: s.Gateway.Transport(), Now: time.Now})
	if err != nil {
		return nil, err
	}
	s.onClose(func() error { return s.Quota.Flush(context.Background()) })
	s.start(s.Quota.Run)

	s.Sessions, err = session.Open(ctx, session.Options{
		Config: s.Config, Planner: s.Planner, Store: s.Store, Providers: s.Providers, Gateway: s.Gateway,
		Workspaces: workspaces, Quota: s.Quota, Log: lines, Observe: o.OnTiming,
	})
	if err != nil {
		return nil, err
	}
	s.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), drainLimit)
		defer cancel()
		return s.Sessions.Close(ctx)
	})

	// What this does not manage in time, the first sweep does, and reports.
	adoption, cancel := context.WithTimeout(ctx, adoptionLimit)
	defer cancel()
	_ = s.Sessions.Adopt(adoption)

	s.Turns, err = turn.New(turn.Options{Config: s.Config, Store: s.Store, Sessions: s.Sessions, Gateway: s.Gateway, Quota: s.Quota, Log: o.Log})
	if err != nil {
		return nil, err
	}
	s.start(s.Turns.Run)

	s.Sweeper = &sweep.Sweeper{Sessions: s.Sessions, Providers: s.Providers, Log: lines}
	s.start(func(ctx context.Context) { s.Sweeper.Run(ctx, s.Config.Retention.Sweep.Std()) })
	return s, nil
}

func contentDir(home config.Home) string { return filepath.Join(home.State, "content") }

// checkDatabaseIsThere keeps a new database from opening over old content, all of which its first sweep would delete.
func checkDatabaseIsThere(home config.Home) error {
	if info, err := os.Stat(home.Database()); err == nil && info.Size() > 0 {
		return nil
	}
	if owners, _ := os.ReadDir(contentDir(home)); len(owners) == 0 {
		return nil
	}
	return fault.New(fault.Internal, "the database %s is missing or empty, but its sessions' files are there", home.Database()).
		Fix("restore it from a backup, or move %s away to start afresh", home.State)
}

func (s *Service) onClose(closer func() error) { s.closers = append(s.closers, closer) }

// start runs a loop until the service closes.
func (s *Service) start(loop func(context.Context)) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { loop(ctx) })
	s.onClose(func() error {
		cancel()
		running.Wait()
		return nil
	})
}

// Close drains the work under way. Sandboxes keep running, for the next server to adopt.
func (s *Service) Close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
