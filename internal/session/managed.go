package session

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/workspace"
)

// refreshLimit bounds a refresh of managed files, which a stalled guest could make endless.
const refreshLimit = 2 * time.Minute

// managed is what is known of the files that Airlock keeps in a session's home.
type managed struct {
	Given     string        `json:"given,omitempty"` // the caller's api.ManagedFiles, in the library
	Inventory api.Inventory `json:"inventory,omitzero"`
	Wanted    []string      `json:"wanted,omitempty"` // the latest manifest's paths, which a rollback does not take back
}

// Profile returns the present settings of the session's profile.
func (s *Session) Profile() (config.Profile, error) {
	_, rec := s.view()
	return s.m.config.Profile(rec.Plan.Profile)
}

// ModelRoutes returns the session's routes, without their keys.
func (s *Session) ModelRoutes() (routes []api.ModelRoute) {
	_, rec := s.view()
	for _, m := range rec.Plan.Models {
		routes = append(routes, m.ModelRoute)
	}
	return routes
}

// ManagedFiles returns what the caller last gave Manage. It never wakes the session.
func (s *Session) ManagedFiles() (given api.ManagedFiles, err error) {
	_, rec := s.view()
	if rec.Files.Managed.Given == "" {
		return given, nil
	}
	lib, err := s.Library()
	if err != nil {
		return given, err
	}
	encoded, err := lib.Kept(rec.Files.Managed.Given)
	if err != nil {
		return given, err
	}
	return given, json.Unmarshal(encoded, &given)
}

// Manage makes the session's managed files just those that render makes of given or, if
// that is nil, of what was given last. After a failure, the next call finishes the job.
func (s *Session) Manage(ctx context.Context, given *api.ManagedFiles, render func(api.ManagedFiles) ([]workspace.ManagedFile, error)) (inventory api.Inventory, err error) {
	err = s.locked(ctx, func(ctx context.Context) error {
		if given == nil {
			last, err := s.ManagedFiles()
			if err != nil {
				return err
			}
			given = &last
		}
		files, err := render(*given)
		if err != nil {
			return err
		}
		id, err := s.keepGiven(*given)
		if err != nil {
			return err
		}
		next := managed{Given: id}
		for _, file := range files {
			next.Wanted = append(next.Wanted, file.Path)
		}
		return s.visit(ctx, func(b *box) (err error) {
			inventory, err = s.refreshManaged(ctx, b, next, files)
			return err
		})
	})
	return inventory, err
}

func (s *Session) keepGiven(given api.ManagedFiles) (id string, err error) {
	encoded, err := json.Marshal(given)
	if err != nil {
		return "", err
	}
	lib, err := s.Library()
	if err != nil {
		return "", err
	}
	return lib.Keep(encoded)
}

// refreshManaged is the one way in which managed files are written or deleted. The caller has the turn.
func (s *Session) refreshManaged(ctx context.Context, b *box, next managed, files []workspace.ManagedFile) (api.Inventory, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, refreshLimit, fault.New(fault.Unavailable, "the sandbox took over %s", refreshLimit))
	defer cancel()
	record := func(inventory api.Inventory) error {
		_, rec := s.view()
		last := rec.Files.Managed
		if last.Given == next.Given && slices.Equal(last.Wanted, next.Wanted) &&
			slices.Equal(last.Inventory.Files, inventory.Files) && slices.Equal(last.Inventory.Dirs, inventory.Dirs) {
			return nil
		}
		next.Inventory = inventory
		s.update(func() { s.rec.Files.Managed = next })
		return s.save(ctx)
	}
	_, rec := s.view()
	refresh, err := workspace.PlanRefresh(ctx, b.Guest, rec.Files.Managed.Inventory, files, next.Wanted)
	if err == nil {
		err = record(refresh.During)
	}
	var after api.Inventory
	if err == nil {
		after, err = refresh.Apply(ctx)
	}
	if err != nil {
		return after, fmt.Errorf("refresh the managed files: %w", err)
	}
	return after, record(after)
}

// withdrawManaged deletes, from files that came out of a checkpoint, the managed ones that have been removed since.
func (s *Session) withdrawManaged(ctx context.Context, b *box) {
	_, rec := s.view()
	if len(rec.Files.Managed.Inventory.Files) == 0 {
		return
	}
	// An error here would shut the user out of the very files that are in the way.
	if _, err := s.refreshManaged(ctx, b, rec.Files.Managed, nil); err != nil {
		s.emit(api.EventNotice, "no agent starts until this is mended: %s", fault.Describe(err))
	}
}
