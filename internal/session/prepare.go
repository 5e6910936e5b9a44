package session

import (
	"context"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/workspace"
)

// preparation takes a session from its source files to an agent sandbox with
// setup's result in it, by running setup or from the cache.
type preparation struct {
	*Session
	host host
	lib  *workspace.Library

	given      workspace.Snapshot // what setup sees
	givenFiles tree.Manifest
	rest       tree.Manifest // what is laid over its result
	key        setupKey
}

func (s *Session) prepare(ctx context.Context, h host, source workspace.Snapshot, secrets *plan.Secrets) (b *box, err error) {
	p := &preparation{Session: s, host: h, given: source}
	if p.lib, err = s.Library(); err != nil {
		return nil, err
	}
	if err := p.chooseInputs(); err != nil {
		return nil, err
	}
	p.key = s.setupKey(ctx, p.givenFiles)
	_, rec := s.view()
	for {
		cached, done, err := s.findSetup(ctx, p.key, !rec.Plan.Setup.NoCache)
		if err != nil {
			return nil, err
		}
		if cached == nil {
			defer done()
			return p.run(ctx, secrets)
		}
		if b, err = p.reuse(ctx, cached); !fault.Is(err, fault.NotFound) {
			return b, err
		}
		s.m.log.Printf("drop a cached setup that has lost a part: %v", err)
		s.m.forgetSetup(*cached)
		s.update(func() { s.rec.Layer, s.rec.Exported = "", exported{} })
	}
}

func (p *preparation) chooseInputs() (err error) {
	_, rec := p.view()
	if p.givenFiles, err = p.lib.Manifest(p.given.Workspace); err != nil || len(rec.Plan.Setup.Inputs) == 0 {
		return err
	}
	globs, err := tree.ParseGlobs(rec.Plan.Setup.Inputs)
	if err != nil {
		return err
	}
	source := p.givenFiles
	p.givenFiles = source.Filter(func(e *tree.Entry) bool { return globs.Match(e.Path) })
	p.rest = source.Filter(func(e *tree.Entry) bool { return p.givenFiles.Find(e.Path) == nil })
	if len(p.givenFiles) == 0 {
		p.emit(api.EventNotice, "setup sees no file, since its inputs match none: %s", listSome(rec.Plan.Setup.Inputs))
	}
	p.given.Workspace, err = p.lib.Save(p.givenFiles)
	return err
}

// complete lays the files that setup did not see over its result.
func (p *preparation) complete(result workspace.Snapshot) (_ workspace.Snapshot, err error) {
	result.Workspace, err = p.lib.Overlay(result.Workspace, p.rest)
	return result, err
}

func (p *preparation) reuse(ctx context.Context, cached *cachedSetup) (*box, error) {
	started := time.Now()
	start, err := p.complete(cached.Files)
	if err != nil {
		return nil, err
	}
	p.timed(api.StageSetup, "cache", started)
	b, err := p.startWith(ctx, p.host, api.PhaseAgent, start)
	if err != nil {
		return nil, err
	}
	p.emit(api.EventNotice, "setup cache hit: nothing that it depends on has changed since it ran %s ago", api.Duration(time.Since(cached.Created).Round(time.Second)))
	p.m.inflight.spawn(func(ctx context.Context) { _ = p.m.saveSetups(ctx, p.key.id()) }) // only the time of its use
	return p.begin(b, start, nil)
}

func (p *preparation) run(ctx context.Context, secrets *plan.Secrets) (*box, error) {
	p.emit(api.EventNotice, "setup cache miss: %s", p.explainMiss(p.lib, p.key, p.givenFiles))
	if err := p.setupPhase(ctx, p.host, p.given, secrets); err != nil {
		return nil, err
	}
	// Setup's own guest could have been tampered with, so the agent's reads the result.
	b, err := p.startSandbox(ctx, p.host, api.PhaseAgent)
	if err != nil {
		return nil, err
	}
	start, err := p.keep(ctx, b)
	return p.begin(b, start, err)
}

// keep caches setup's result, and completes the workspace.
func (p *preparation) keep(ctx context.Context, b *box) (start workspace.Snapshot, err error) {
	defer p.timed(api.StagePrepareWorkspace, "", time.Now())
	p.status("saving what setup made")
	result, err := p.capture(ctx, b, nil)
	if err != nil {
		return start, err
	}
	if len(result.Skipped) > 0 {
		p.emit(api.EventNotice, "the setup cache leaves out %s", listSome(describeSkipped(result.Skipped)))
	}
	_, rec := p.view()
	err = p.m.keepSetup(ctx, cachedSetup{
		Key: p.key, Project: rec.Plan.Project, Given: p.given.Workspace,
		Files: result.Snapshot, Image: rec.Image.ID, Layer: rec.Layer, Exported: rec.Exported,
		Bytes: result.Bytes, Created: time.Now(), Used: time.Now(),
	})
	if err == nil {
		start, err = p.complete(result.Snapshot)
	}
	if err != nil || start == result.Snapshot {
		return start, err
	}
	return start, p.restore(ctx, b, start)
}

// begin records where the agent phase starts, unless there was an error.
func (p *preparation) begin(b *box, start workspace.Snapshot, err error) (*box, error) {
	var changed []string
	if err == nil {
		changed, err = p.lib.SetupChanges(p.startFrom(start))
	}
	if err != nil {
		b.disconnect()
		return nil, err
	}
	if len(changed) > 0 {
		p.emit(api.EventNotice, "setup changed %s; the diff starts after that", listSome(changed))
	}
	return b, nil
}
