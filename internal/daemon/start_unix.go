//go:build unix

package daemon

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

const (
	startTimeout = 2 * time.Minute
	maxLastWords = 2 << 10
)

// inherited names the variables that the server keeps, a prefix if it ends in _.
// They say where the user's files and the providers are, never what a session gets.
var inherited = []string{
	"HOME", "USER", "LOGNAME", "TMPDIR", "XDG_", "DBUS_SESSION_BUS_ADDRESS",
	"SSL_CERT_", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy",
	"DOCKER_", "KUBECONFIG",
	"E2B_API_KEY", "E2B_API_URL", "E2B_SANDBOX_URL", "DAYTONA_API_KEY", "DAYTONA_API_URL", "DAYTONA_V2_API_URL",
}

// start starts a server, unless another client has. With replace, it first retires one that is out of date.
func (d *Dialer) start(ctx context.Context, replace bool) (net.Conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout,
		fault.New(fault.Unavailable, "the server did not start within %s", startTimeout).Fix("read %s", LogFile(d.Home)))
	defer cancel()
	lock, err := openLock(startLock(d.Home))
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := waitForLock(ctx, lock, nil); err != nil {
		return nil, err
	}
	replace = replace && d.outdated()
	if replace {
		if err := d.Retire(ctx); err != nil {
			return nil, err
		}
	}
	if conn, err := Connect(ctx, d.Home); !IsDown(err) {
		if running, unread := ReadStamp(d.Home); replace && unread == nil && !running.hasSettingsOf(ownStamp(d.Home)) {
			d.Stale()
		}
		return conn, err
	}
	if err := d.spawn(ctx); err != nil {
		return nil, err
	}
	return Connect(ctx, d.Home)
}

func (d *Dialer) spawn(ctx context.Context) error {
	program, err := os.Executable()
	if err != nil {
		return fault.New(fault.Internal, "find this program, to start its server: %w", err)
	}
	log, err := openLog(LogFile(d.Home))
	if err != nil {
		return unusableHome(err)
	}
	defer log.Close()
	logStart, _ := log.Seek(0, io.SeekEnd)
	reports, reporter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer reports.Close()

	argv := d.Command(ctx, program)
	server := exec.Command(argv[0], argv[1:]...)
	server.Dir, server.Env, server.Stdout, server.Stderr = "/", d.environment(), reporter, log
	server.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	withholdDescriptors()
	err = server.Start()
	_ = reporter.Close()
	if err != nil {
		return fault.New(fault.Unavailable, "start the server: %w", err)
	}
	go func() { _ = server.Wait() }()

	defer context.AfterFunc(ctx, func() { _ = reports.Close() })()
	var report startReport
	switch err := json.NewDecoder(reports).Decode(&report); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		lastWords, _ := io.ReadAll(io.NewSectionReader(log, logStart, maxLastWords))
		return fault.New(fault.Unavailable, "the server ended while it started: %s", lastWords).Fix("read %s", LogFile(d.Home))
	case report.Error != nil:
		return report.Error
	}
	return nil
}

func inode(info os.FileInfo) uint64 { return info.Sys().(*syscall.Stat_t).Ino }

func (d *Dialer) environment() []string {
	// A relative entry of PATH would mean another directory to the server.
	path := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	env := []string{"PATH=" + strings.Join(path, ":")}
	if os.Getenv("AIRLOCK_HOME") != "" {
		env = append(env, "AIRLOCK_HOME="+d.Home.State)
	}
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if slices.ContainsFunc(inherited, func(kept string) bool {
			return name == kept || (strings.HasSuffix(kept, "_") && strings.HasPrefix(name, kept))
		}) {
			env = append(env, variable)
		}
	}
	return env
}

// withholdDescriptors keeps the server from inheriting the pipes and locks that
// our own parent left open, for which that parent may be waiting.
func withholdDescriptors() {
	open, _ := os.ReadDir("/dev/fd")
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}
