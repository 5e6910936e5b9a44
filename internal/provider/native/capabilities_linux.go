package native

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// Capabilities implements provider.Provider. The first call boots a real sandbox.
func (p *Provider) Capabilities(ctx context.Context) (provider.Capabilities, error) {
	p.probing.Lock()
	defer p.probing.Unlock()
	if p.capabilities == nil {
		anyPort, err := p.probe(ctx)
		if err != nil {
			return provider.Capabilities{}, err
		}
		isolation := "namespaces and seccomp, as the server's own user"
		if p.ids.shift != 0 {
			isolation = fmt.Sprintf("namespaces and seccomp, as the host's uids from %d", p.ids.shift)
		}
		p.capabilities = &provider.Capabilities{
			Controls: slices.Concat(
				[]api.Control{{Name: api.ControlIsolation, State: api.Enforced, Detail: isolation}},
				p.cgroups().Controls(),
				[]api.Control{{Name: api.ControlDisk, State: api.Monitored, Detail: "the guest measures what the sandbox writes"}},
			),
			DefaultImage: hostImage,
			Freeze:       p.cgroups().CanFreeze(),
			RootLayer:    true, HostMounts: true, AnyPortEgress: anyPort, ReuseVolumes: true, QuickStart: true,
		}
	}
	capabilities := *p.capabilities
	capabilities.Controls = slices.Clone(capabilities.Controls)
	return capabilities, nil
}

func (p *Provider) probe(ctx context.Context) (anyPort bool, err error) {
	if !kernelAtLeast(5, 12) {
		return false, fault.New(fault.Unsupported, "the native provider needs Linux 5.12 or later").Fix("upgrade the kernel, or use --provider docker")
	}
	if _, err := p.guest.open(); err != nil {
		return false, err
	}
	name, labels := p.spareName(), provider.Labels{Created: time.Now()}
	volume, err := p.makeVolume(provider.VolumeSpec{Name: name, Labels: labels})
	defer func() { err = errors.Join(err, p.trash.Put(volume)) }()
	if err != nil {
		return false, err
	}
	_, anyPort, err = p.create(ctx, provider.Spec{Name: name, Labels: labels, Volume: name, Image: provider.Image{ID: hostImage, Host: true}}, true)
	if err != nil {
		return false, err
	}
	return anyPort, p.Remove(context.WithoutCancel(ctx), name)
}

func kernelAtLeast(major, minor int) bool {
	var name unix.Utsname
	var have [2]int
	_ = unix.Uname(&name)
	_, _ = fmt.Sscanf(unix.ByteSliceToString(name.Release[:]), "%d.%d", &have[0], &have[1])
	return slices.Compare(have[:], []int{major, minor}) >= 0
}

// procDir is where the host's restrictions show.
type procDir string

const hostProc procDir = "/proc"

func (d procDir) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(string(d), name))
	return strings.TrimSpace(string(content))
}

const containerFix = "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined, or use --provider docker"

// whyForbidden names the rule that keeps this process from making or using namespaces.
func (d procDir) whyForbidden(cause error) error {
	forbidden := func(by string) *fault.Error {
		return fault.New(fault.Unsupported, "sandboxes need user namespaces, which %s", by)
	}
	if errors.Is(cause, unix.ENOSPC) {
		for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
			if setting := "max_" + kind + "_namespaces"; d.read("sys/user/"+setting) == "0" {
				return fault.New(fault.Unsupported, "sandboxes need %s namespaces, which user.%s=0 turns off", kind, setting).
					Fix("run: sudo sysctl -w user.%s=65536", setting)
			}
		}
		return fault.New(fault.Exhausted, "this user may have no more namespaces").Fix("remove some sessions, or run: sudo sysctl -w user.max_user_namespaces=65536")
	}
	ordinary := !strings.Contains(d.read("self/status"), "\nUid:\t0\t")
	switch {
	case ordinary && d.read("sys/kernel/unprivileged_userns_clone") == "0":
		return forbidden("kernel.unprivileged_userns_clone=0 reserves for root").Fix("run: sudo sysctl -w kernel.unprivileged_userns_clone=1")
	case strings.Contains(d.read("self/status"), "\nSeccomp:\t2") && !errors.Is(cause, errPowerless):
		return forbidden("a seccomp filter forbids, as a container's does").Fix(containerFix)
	case ordinary && d.read("sys/kernel/apparmor_restrict_unprivileged_userns") == "1":
		program, _ := os.Readlink(filepath.Join(string(d), "self/exe"))
		return forbidden("AppArmor allows only to programs with a profile").
			Fix(`run: echo 'abi <abi/4.0>, profile airlock %q flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/airlock | sudo apparmor_parser -r`, program)
	}
	return forbidden(fmt.Sprintf("this host's security policy forbids (%v)", cause)).
		Fix("allow them in SELinux or AppArmor; in a container, %s", containerFix)
}

// errPowerless stands for a namespace that was made, but whose capabilities a security module withholds.
var errPowerless = errors.New("the new namespace has no privileges")

func explainFork(err error) error {
	switch {
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES), errors.Is(err, unix.ENOSPC), errors.Is(err, unix.ENOSYS):
		return hostProc.whyForbidden(err)
	case errors.Is(err, unix.EINVAL):
		return fault.New(fault.Unsupported, "this kernel lacks a kind of namespace that sandboxes need").Fix("use a kernel with CONFIG_USER_NS, or --provider docker")
	case errors.Is(err, unix.ENOEXEC):
		return fault.New(fault.Unsupported, "airlock-guest is built for another kind of machine").Fix("install it again: %s", rootfs.InstallGuest)
	}
	return fault.New(fault.Unavailable, "start the sandbox's guest: %w", err)
}

// explainMount explains why a server that is root could not open a tree.
func explainMount(err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.ENOSYS) {
		return fault.New(fault.Unsupported, "the server is root but may not mount: %w", err).Fix("run it as an ordinary user, or give it CAP_SYS_ADMIN")
	}
	return err
}

func explainBoot(report boot.Report, stateDir string) error {
	failure := fault.New(fault.Unsupported, "the sandbox could not %s: %s", report.Step, strings.ReplaceAll(report.Error, "\n", "; "))
	refused := unix.Errno(report.Errno) == unix.EPERM || unix.Errno(report.Errno) == unix.EACCES
	switch {
	case report.Step == boot.StepNamespace && refused:
		return hostProc.whyForbidden(errPowerless)
	case report.Step == boot.StepProc && refused:
		return failure.Fix("parts of /proc are hidden here, as in a container: %s", containerFix)
	case report.Step == boot.StepOverlay && unix.Errno(report.Errno) == unix.ENODEV:
		return failure.Fix("run: sudo modprobe overlay")
	case report.Step == boot.StepOverlay:
		return failure.Fix("%s must be on a local filesystem such as ext4, XFS or Btrfs, not on NFS or a container's overlay: set AIRLOCK_HOME", stateDir)
	}
	return failure
}
