package link_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/guesttest"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/procfs"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/testenv"
)

func status(process *guesttest.Process, key string) int64 {
	return procfs.Number(testenv.Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", process.Pid))), key)
}

func TestOnlyTheServerIsAdmitted(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	process.Connect(t, nil)
	_, err := link.Connect(t.Context(), testenv.Must(net.Dial("unix", process.Socket)), "wrong", nil)
	testenv.WantFault(t, err, fault.Unavailable)
	for range 100 {
		defer testenv.Must(net.Dial("unix", process.Socket)).Close()
	}
	wantOutput(t, process.Connect(t, nil), "echo ok", "ok\n")
}

func TestAbandonedGuestEndsTheWorkload(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	guest := process.Connect(t, nil)
	sleeper := testenv.Must(guest.Start(t.Context(), guesttest.Shell("sleep 600")))
	if info := testenv.Must(guest.Configure(t.Context(), wire.Settings{Grace: time.Millisecond})); info.Running != 1 || !info.Configured {
		t.Errorf("got %+v", info)
	}
	wantOutput(t, guest, "sleep 0.1; echo ok", "ok\n")
	testenv.Check(t, guest.Close())
	<-process.Exited
	if alive(fmt.Sprint(sleeper.Pid)) {
		t.Error("the command outlived its guest")
	}
}

func TestGuestIsOutOfTheWorkloadsReach(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	guest := process.Connect(t, nil)
	// A subreaper cannot refuse KILL and STOP, nor the numbers that C libraries reserve.
	wantOutput(t, guest, `for sig in $(seq 64); do case $sig in 9|19|32|33|34) ;; *) kill -$sig $PPID;; esac; done; echo sent`, "sent\n")
	wantOutput(t, guest, `cat /proc/$PPID/environ || readlink /proc/$PPID/fd/0 || echo refused`, "refused\n")
	if own, its := testenv.Must(os.ReadFile("/proc/self/oom_score_adj")), testenv.Must(os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", process.Pid))); string(own) != string(its) {
		t.Errorf("the guest's OOM adjustment stayed at %s", its)
	}
}

// launchAsInit starts the guest as root and as PID 1 of its own namespace, after running prepare there.
func launchAsInit(t *testing.T, prepare string) *guesttest.Process {
	testenv.Root(t)
	return guesttest.Launch(t, func(cmd *exec.Cmd) {
		cmd.Path = testenv.Program(t, "sh")
		cmd.Args = append([]string{"sh", "-c", "set -e; mount -t proc proc /proc; " + prepare + `; exec "$@"`, "sh"}, cmd.Args...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS}
	})
}

func TestGuestAsRootAndInit(t *testing.T) {
	t.Parallel()
	guest := launchAsInit(t, ":").Connect(t, nil)
	dir := testenv.Must(os.MkdirTemp("", "open-"))
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	testenv.Check(t, os.Chmod(dir, 0o777))
	testenv.Must(guest.Configure(t.Context(), wire.Settings{Workdir: dir}))

	testenv.Check(t, guest.WriteFile(t.Context(), "a/file", 0, strings.NewReader("x")))
	wantOutput(t, guest, `id -u >/dev/stdout; id -G; grep CapPrm /proc/self/status; stat -c %u:%g a a/file`, "1000\n1000\nCapPrm:\t0000000000000000\n1000:1000\n1000:1000\n")

	daemon := testenv.Must(guest.Start(t.Context(), guesttest.Shell("sleep 600")))
	command := guesttest.Shell(`test $PPID = 1 || exit; for sig in $(seq 64); do kill -$sig 1; done; kill -9 -1; id -u`)
	command.Root = true
	if got := testenv.Must(guest.Exec(t.Context(), api.ExecRequest{Command: command})); string(got.Stdout.Head) != "0\n" {
		t.Errorf("got %+v", got)
	}
	if exit := testenv.Must(guest.Wait(t.Context(), daemon.ID)); exit.Signal != 9 {
		t.Errorf("got %+v", exit)
	}
	wantOutput(t, guest, `(sleep 0 & echo $! >orphan); while test -e /proc/$(cat orphan); do sleep 0.01; done; echo reaped`, "reaped\n")
}

// The providers' conformance suite hits real limits. Here the commands play the kernel, in both layouts.
func TestExitNamesTheLimit(t *testing.T) {
	t.Parallel()
	for _, files := range [][2]string{{"memory.events", "pids.events"}, {"memory/memory.oom_control", "pids/pids.events"}} {
		guest := launchAsInit(t, "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir memory pids; umask 0; touch "+files[0]+" "+files[1]).Connect(t, nil)
		testenv.Must(guest.Configure(t.Context(), wire.Settings{Workdir: "/sys/fs/cgroup", Limits: api.Limits{Memory: 128 << 20, Pids: 64}}))
		for script, want := range map[string]api.Exit{
			`printf 'oom_kill_disable 0\noom_kill 1\n' >` + files[0] + "; kill -9 $$": {Code: 137, Signal: 9, Reason: api.OutOfMemory, Message: "out of memory (128m)"},
			"echo max 3 >" + files[1] + "; exit 2":                                    {Code: 2, Reason: api.PidLimit, Message: "too many processes (limit 64)"},
			"kill -9 $$":                                                              {Code: 137, Signal: 9, Reason: api.Signalled, Message: "killed by SIGKILL"},
		} {
			if got := shell(t, guest, script).Exit; got != want {
				t.Errorf("%s: got %+v", script, got)
			}
		}
	}
}

// A guest that needs no new thread cannot die for want of a pid.
func TestHeavyWorkLeavesNoThreadsOrMemory(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	guest := process.Connect(t, nil)
	shell(t, guest, "true")
	threads := status(process, "Threads:")
	var work sync.WaitGroup
	for i := range 24 {
		work.Go(func() {
			name := fmt.Sprint(i)
			testenv.Check(t, guest.WriteFile(t.Context(), name, 0, strings.NewReader(strings.Repeat("x", 4<<20))))
			testenv.Must(readFile(t, guest, name, 0, 0))
			shell(t, guest, "cat "+name+"; sleep 1 &")
		})
	}
	work.Wait()
	testenv.Check(t, guest.KillAll(t.Context()))
	if now := status(process, "Threads:"); now != threads {
		t.Errorf("the guest went from %d threads to %d", threads, now)
	}
	const idleKiB = 6 << 10
	testenv.Eventually(t, "the guest to return its memory", func() bool { return status(process, "RssAnon:") < idleKiB })
}

func TestDiskLimit(t *testing.T) {
	t.Parallel()
	const write = `while dd if=/dev/zero bs=1M count=1 status=none && [ $((n+=1)) -lt 1000 ]; do sleep 0.01; done`
	for name, script := range map[string]string{
		"file":             write + " >big",
		"deleted file":     "exec >big; rm big; " + write,
		"closed directory": "mkdir big; exec >big/file; chmod 0 big; " + write,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			guest := startWithDiskLimit(t)
			bystander := testenv.Must(guest.Start(t.Context(), guesttest.Shell("sleep 600")))
			want := api.Exit{Code: 137, Signal: 9, Reason: api.DiskLimit, Message: "out of disk space (8m)"}
			if got := shell(t, guest, script).Exit; got != want {
				t.Errorf("got %+v", got)
			}
			if got := shell(t, guest, "sleep 0.5; chmod 700 big; rm -rf big; echo ok >small").Exit; got != (api.Exit{Reason: api.Exited}) {
				t.Errorf("cleaning up: got %+v", got)
			}
			if !alive(fmt.Sprint(bystander.Pid)) {
				t.Error("a command that wrote nothing was killed")
			}
		})
	}
}

func TestDiskLimitHoldsForShortCommandsAndUploads(t *testing.T) {
	t.Parallel()
	guest := startWithDiskLimit(t)
	testenv.WantFault(t, guest.WriteFile(t.Context(), "upload", 0, strings.NewReader(strings.Repeat("x", 64<<20))), fault.Exhausted)
	for i := range 8 {
		// Input comes only after the start has been answered, and so after the command has been given its limits.
		request := api.ExecRequest{Command: guesttest.Shell(fmt.Sprintf("read go; head -c 16M /dev/zero >%d", i)), Input: []byte("\n")}
		if got := testenv.Must(guest.Exec(t.Context(), request)).Exit; got.Reason != api.DiskLimit {
			t.Errorf("command %d: got %+v", i, got)
		}
	}
	wantOutput(t, guest, `test $(du -sm . | cut -f1) -lt 80 && rm * && echo bounded`, "bounded\n")
	wantOutput(t, guest, `head -c 1M /dev/zero >file && echo ok`, "ok\n")
}

func TestDiskLimitHoldsWhileOthersFreeSpace(t *testing.T) {
	t.Parallel()
	for name, write := range map[string]func(*link.Guest) bool{
		"a command": func(guest *link.Guest) bool {
			return shell(t, guest, "head -c 10M /dev/zero >big").Exit.Reason == api.DiskLimit
		},
		"an upload": func(guest *link.Guest) bool {
			return fault.Is(guest.WriteFile(t.Context(), "big", 0, strings.NewReader(strings.Repeat("x", 10<<20))), fault.Exhausted)
		},
	} {
		theirs := filepath.Join(t.TempDir(), "theirs")
		testenv.Check(t, os.WriteFile(theirs, make([]byte, 10<<20), 0o600))
		guest := startWithDiskLimit(t)
		testenv.Check(t, os.Remove(theirs))
		if !write(guest) {
			t.Errorf("%s passed the limit unnoticed", name)
		}
	}
}

func TestDiskUsedCountsEachFileOnce(t *testing.T) {
	t.Parallel()
	guest := startWithDiskLimit(t)
	shell(t, guest, "head -c 2M /dev/urandom >file; ln file hard; ln -s file soft; truncate -s 1G sparse")
	testenv.Eventually(t, "a measurement of 2m", func() bool { return testenv.Must(guest.DiskUsed(t.Context()))>>20 == 2 })
}

func startWithDiskLimit(t *testing.T) *link.Guest {
	process := guesttest.Launch(t, nil)
	guest := process.Connect(t, nil)
	testenv.Must(guest.Configure(t.Context(), wire.Settings{MonitorDisk: true, DiskDirs: []string{process.Workdir}, Limits: api.Limits{Disk: 8 << 20}}))
	return guest
}

func TestDialHalfCloses(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()
	conn := testenv.Must(guest.Dial(t.Context(), port))
	defer conn.Close()
	server := testenv.Must(listener.Accept())
	testenv.Must(io.WriteString(conn, "ping"))
	testenv.Check(t, conn.(*wire.Stream).CloseWrite())
	testenv.Must(server.Write(append(testenv.Must(io.ReadAll(server)), " pong"...)))
	testenv.Check(t, server.Close())
	if got := testenv.Must(io.ReadAll(conn)); string(got) != "ping pong" {
		t.Errorf("got %q", got)
	}
	testenv.Check(t, listener.Close())
	// Another test's child may hold the listener until it has called exec.
	testenv.Eventually(t, "the port to be refused", func() bool {
		_, err := guest.Dial(t.Context(), port)
		return fault.Is(err, fault.Unavailable)
	})
}

func TestRelay(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	ends := testenv.Must(syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0))
	near, far := os.NewFile(uintptr(ends[0]), "near"), os.NewFile(uintptr(ends[1]), "far")
	relay := exec.Command(testenv.Guest(t), "relay", "unix:"+process.Socket)
	relay.Stdin, relay.Stdout = far, far
	testenv.Check(t, relay.Start())
	guest := testenv.Must(link.Connect(t.Context(), testenv.Must(net.FileConn(near)), guesttest.Token, nil))
	testenv.Check(t, near.Close())
	testenv.Check(t, far.Close())
	wantOutput(t, guest, "echo ok", "ok\n")
	testenv.Check(t, relay.Process.Signal(syscall.SIGTERM))
	wantOutput(t, guest, "echo ok", "ok\n")
	testenv.Check(t, guest.Close())
	testenv.Check(t, relay.Wait())
}
