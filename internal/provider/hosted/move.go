package hosted

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
	"github.com/airlock-run/airlock/internal/sh"
)

// move copies a volume's files from its stopped machine to another. They stream
// through the server, which does not look at them.
func (p *Provider) move(ctx context.Context, old record, to *running, workdir string) error {
	from, err := p.start(ctx, old.Machine)
	if err == nil && old.Protocol != wire.Protocol {
		_, err = from.install(ctx)
	}
	if err != nil {
		return err
	}
	dirs, reopen := map[string]string{api.HomeDir: api.HomeDir}, "chmod u+rx "+api.HomeDir
	if !rootfs.Within(old.Workdir, api.HomeDir) {
		dirs[old.Workdir], reopen = workdir, reopen+" "+sh.Quote(old.Workdir)
	}
	source, err := from.visit(ctx, reopen)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := to.visit(ctx)
	if err != nil {
		return err
	}
	defer target.Close()
	for before, after := range dirs {
		archive, err := source.GetArchive(ctx, before, nil)
		if err != nil {
			return err
		}
		err = target.PutArchive(ctx, after, archive)
		if _ = archive.Close(); err != nil {
			return err
		}
	}
	// A proxy may be slow to pass on a hang-up, and the sandbox's own guest waits for this one's port.
	_, _ = target.Configure(ctx, wire.Settings{Lifetime: time.Nanosecond})
	return nil
}

// visit starts a guest for the provider's own use, after running the lines.
func (m *running) visit(ctx context.Context, first ...string) (*link.Guest, error) {
	token := rand.Text()
	conn, err := m.launch(ctx, wire.Verifier(token), first...)
	if err != nil {
		return nil, err
	}
	return link.Connect(ctx, conn, token, nil)
}
