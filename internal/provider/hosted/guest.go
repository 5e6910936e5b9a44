package hosted

import (
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/base64"
	"fmt"
	"net"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/machine"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
	"github.com/airlock-run/airlock/internal/sh"
)

// seccomp is the native provider's filter, which only a server on linux/amd64 could compile itself.
//
//go:embed seccomp-amd64.bpf
var seccomp []byte

// maxAccounts keeps a machine's own passwd and the like, quoted, within the size of an argument.
const maxAccounts = 48 << 10

// running is a machine that runs.
type running struct {
	Access
	p  *Provider
	id string
}

func (p *Provider) start(ctx context.Context, id string) (*running, error) {
	if err := p.bring(ctx, id, Running); err != nil {
		return nil, err
	}
	return p.open(ctx, id)
}

func (p *Provider) open(ctx context.Context, id string) (*running, error) {
	access, err := p.service.Open(ctx, id, p.options.Lease)
	return &running{access, p, id}, err
}

// run runs lines of shell as root, up to the first that fails.
func (m *running) run(ctx context.Context, what string, lines ...string) (string, error) {
	result, err := m.Run(ctx, "set -e; umask 022; PATH=/usr/sbin:/usr/bin:/sbin:/bin\n"+strings.Join(lines, "\n"))
	if err != nil {
		return "", fmt.Errorf("%s: %w", what, err)
	}
	if about := m.p.about; result.Code != 0 {
		return "", fault.New(fault.Unavailable, "%s on %s: exit code %d: %.500q", what, about.Name, result.Code, strings.TrimSpace(result.Output)).
			Fix("check that the %s is Linux, with sh, find, free disk space and a user root", about.ImageWord)
	}
	return result.Output, nil
}

// install puts the guest where only root can change it, and then runs more lines.
func (m *running) install(ctx context.Context, more ...string) (string, error) {
	program, err := m.p.readGuest()
	if err != nil {
		return "", err
	}
	staged := "/tmp/airlock-guest-" + rand.Text()
	if err := m.Upload(ctx, staged, program); err != nil {
		return "", fmt.Errorf("upload the guest: %w", err)
	}
	return m.run(ctx, "install the guest", append([]string{
		"mkdir -p -m 700 " + machine.Dir,
		fmt.Sprintf("mv %s %s; chown 0:0 %[2]s; chmod 700 %[2]s", staged, machine.Program),
	}, more...)...)
}

// furnish gives a new machine the guest, the user, an empty home and a workspace.
// With seed, a workspace in a directory of the image keeps what is there.
func (m *running) furnish(ctx context.Context, workdir string, seed bool) error {
	separator := rand.Text()
	output, err := m.install(ctx, "for name in passwd group gitconfig; do echo "+separator+"$name; cat /etc/$name 2>/dev/null || true; done",
		"echo "+separator+"shell; if test -x /bin/bash; then printf /bin/bash; else printf /bin/sh; fi")
	if err != nil {
		return err
	}
	if len(output) > maxAccounts {
		return fault.New(fault.TooLarge, "the %s's passwd, group and gitconfig are larger than %d KiB", m.p.about.ImageWord, maxAccounts>>10)
	}
	own := map[string]string{}
	for section := range strings.SplitSeq(output, separator) {
		name, content, _ := strings.Cut(section, "\n")
		own[name] = content
	}
	etc := rootfs.Etc(func(name string) string { return own[name] }, own["shell"])
	write := func(name string) string { return "printf %s " + sh.Quote(etc[name]) + " >/etc/" + name }
	empty := func(dir string) string {
		return fmt.Sprintf("mkdir -p %s; find %[1]s/ -mindepth 1 -delete", sh.Quote(dir))
	}
	lines := []string{
		write("passwd"), write("group"), write("gitconfig"), empty(api.HomeDir), "mkdir -p " + sh.Quote(workdir),
	}
	if !seed {
		lines = append(lines, empty(workdir))
	}
	_, err = m.run(ctx, "prepare the sandbox", append(lines, "chown -hR 1000:1000 "+api.HomeDir+"/ "+sh.Quote(workdir+"/"))...)
	return err
}

func (m *running) serving(ctx context.Context) (bool, error) {
	output, err := m.run(ctx, "look for the guest", strings.Join([]string{machine.Program, machine.Command, machine.Probe}, " "))
	return strings.HasSuffix(output, machine.Serving+"\n"), err
}

// launch runs the lines, starts a guest and connects to it.
func (m *running) launch(ctx context.Context, verifier string, first ...string) (net.Conn, error) {
	start := strings.Join([]string{machine.Program, machine.Command, machine.Start, sh.Quote(verifier), base64.StdEncoding.EncodeToString(seccomp)}, " ")
	if _, err := m.run(ctx, "start the guest", append(first, start)...); err != nil {
		return nil, err
	}
	return m.dial(ctx)
}
