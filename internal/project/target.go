package project

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project/apply"
	"github.com/airlock-run/airlock/internal/project/repository"
)

// Write lets one caller at a time apply changes to the project.
func (p *Project) Write(ctx context.Context, write func(apply.Target) error) error {
	target := p.target()
	lock, err := lockDir(ctx, target.Journal)
	if err != nil {
		return err
	}
	defer lock.Close()
	var gitDirs []string
	if repo := repository.Find(p.Dir); repo != nil {
		gitDirs = repo.Dirs()
	}
	target.Protected = slices.Collect(maps.Keys(p.ownDirs(gitDirs...)))
	return write(target)
}

func (p *Project) target() apply.Target {
	return apply.Target{Dir: p.Dir, Journal: filepath.Join(p.home.State, "applies", p.key())}
}

// checkNotHalfApplied waits for an apply that is running, and refuses to go on after one that died.
func (p *Project) checkNotHalfApplied(ctx context.Context) error {
	if !p.target().Interrupted() {
		return nil
	}
	return p.Write(ctx, func(target apply.Target) error {
		if target.Interrupted() {
			return fault.New(fault.Conflict, "an apply to %s was cut short", p.Dir).Fix("take it back with `airlock apply --undo`, or run `airlock apply` again")
		}
		return nil
	})
}
