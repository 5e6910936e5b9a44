package docker

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/sleep"
)

const rootCheckInterval = 5 * time.Second

// watchRoot stops a sandbox that outgrows its root filesystem, for as long as c is open.
// The guest cannot measure what is written among the image's own files. It does measure
// /tmp, and there ends just the writer, so the limit here is twice the guest's.
func (p *Provider) watchRoot(c *conn, spec provider.Spec) net.Conn {
	if spec.Limits.Disk == 0 {
		return c
	}
	ctx, cancel := context.WithCancel(p.closing)
	c.closed = cancel
	p.background.Go(func() {
		for pause := p.rootInterval; ; {
			if sleep.For(ctx, pause) != nil {
				return
			}
			started := time.Now()
			found, err := p.client.ContainerInspect(ctx, spec.Name, client.ContainerInspectOptions{Size: true})
			pause = max(p.rootInterval, 10*time.Since(started)) // the engine walks the files
			if size := found.Container.SizeRw; err == nil && size != nil && *size/2 > int64(spec.Limits.Disk) {
				p.mu.Lock()
				p.stoppedFor[spec.Name] = fmt.Sprintf("it wrote far past its disk limit (%s) outside the workspace and home", spec.Limits.Disk)
				p.mu.Unlock()
				_ = p.Stop(p.closing, spec.Name) // if this fails, the next round tries again
			}
		}
	})
	return c
}

func (p *Provider) whyStopped(name string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stoppedFor[name]
}
