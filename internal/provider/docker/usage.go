package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
)

// samplePatience is how long Inspect waits for fresh figures. An engine may take a second over them.
const samplePatience = 50 * time.Millisecond

// sampling is guarded by Provider.mu.
type sampling struct {
	latest api.Usage
	done   chan struct{} // of the request under way, if there is one
}

// sample returns a running sandbox's usage, or the last known if the engine is slow to say.
func (p *Provider) sample(ctx context.Context, name string) api.Usage {
	p.mu.Lock()
	s := cmp.Or(p.usage[name], &sampling{})
	p.usage[name] = s
	if s.done == nil {
		s.done = make(chan struct{})
		p.background.Go(func() { p.refresh(s, name) })
	}
	done := s.done
	p.mu.Unlock()

	select {
	case <-done:
	case <-ctx.Done():
	case <-time.After(samplePatience):
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return s.latest
}

func (p *Provider) refresh(s *sampling, name string) {
	ctx, cancel := context.WithTimeout(p.closing, stepLimit)
	defer cancel()
	var stats container.StatsResponse
	response, err := p.client.ContainerStats(ctx, name, client.ContainerStatsOptions{})
	if err == nil {
		err = json.NewDecoder(response.Body).Decode(&stats)
		_ = response.Body.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	close(s.done)
	s.done = nil
	if memory := stats.MemoryStats; err == nil && memory.Usage > 0 {
		s.latest = api.Usage{
			CPUSeconds:  time.Duration(stats.CPUStats.CPUUsage.TotalUsage).Seconds(),
			MemoryBytes: int64(memory.Usage),
			PeakBytes:   max(s.latest.PeakBytes, int64(memory.MaxUsage), int64(memory.Usage)), // cgroup v2 reports no peak
			Pids:        int(stats.PidsStats.Current),
		}
	}
}

func (p *Provider) forget(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.usage, name)
	delete(p.stoppedFor, name)
}
