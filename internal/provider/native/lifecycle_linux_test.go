package native_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native/cgroup"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

type runRecord struct {
	Pid   int
	Group cgroup.Group `json:"cgroup"`
}

func (m machine) recordPath(name string) string {
	return filepath.Join(m.dir(), "sandboxes", name, "run", "record.json")
}

func (m machine) record(t testing.TB, name string) (r runRecord) {
	t.Helper()
	content, err := os.ReadFile(m.recordPath(name))
	testenv.Check(t, err)
	for line := range bytes.Lines(content) {
		testenv.Check(t, json.Unmarshal(line, &r))
	}
	return r
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func TestGuestIsConfinedOnEveryThread(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	f := m.fixture(t, "")
	s := f.Start(t, f.Spec(t))
	s.Want(t, `sed 1,2d /proc/net/dev | cut -d: -f1 | tr -d ' ' | grep -Ev '^(tunl|sit|gre|gretap|erspan|ip6tnl|ip_vti|ip6_vti|ip6gre)0$'`, "lo")
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", m.record(t, s.Spec.Name).Pid))
	if len(threads) < 2 {
		t.Fatalf("found the threads %v", threads)
	}
	wanted := regexp.MustCompile(`(?s)\nUid:\t[1-9].*\nGid:\t[1-9].*(\nCap\w+:\t0{16}){5}\nNoNewPrivs:\t1\nSeccomp:\t2`)
	for _, thread := range threads {
		if status, err := os.ReadFile(thread); err != nil || !wanted.Match(status) {
			t.Errorf("%v\n%s", err, status)
		}
	}
}

func TestSandboxOutlivesAKilledServer(t *testing.T) {
	t.Parallel()
	type job struct {
		Home, Installation string
		Spec               provider.Spec
	}
	if role := os.Getenv(childVariable); strings.HasPrefix(role, "{") {
		var j job
		testenv.Check(t, json.Unmarshal([]byte(role), &j))
		f := providertest.Fixture{Provider: machine{home: j.Home}.open(t, j.Installation)}
		f.Start(t, j.Spec).Want(t, `(while test ! -e go; do sleep 0.02; done; touch survived) &`, "")
		testenv.Check(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
	}
	m := newMachine(t)
	f := m.fixture(t, "")
	spec := f.Spec(t)
	role, _ := json.Marshal(job{m.home, f.Installation, spec})
	server := child(t, string(role))
	server.ExtraFiles = []*os.File{6: os.Stdin}
	if output, err := server.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("the first server: %v\n%s", err, output)
	}
	f.WantState(t, spec.Name, provider.Running)
	f.Attach(t, spec).Want(t, `test ! -e /proc/self/fd/9; touch go; while test ! -e survived; do sleep 0.02; done`, "")
	testenv.Check(t, f.Stop(t.Context(), spec.Name))
	f.WantState(t, spec.Name, provider.Stopped)
}

func TestReusedPidIsLeftAlone(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	f := m.fixture(t, "")
	spec := f.Spec(t)
	f.Start(t, spec)
	guest := m.record(t, spec.Name).Pid
	testenv.Check(t, syscall.Kill(guest, syscall.SIGKILL))
	testenv.Eventually(t, "the guest to be reaped", func() bool { return !exists(fmt.Sprint("/proc/", guest)) })
	if status, err := f.Inspect(t.Context(), spec.Name); err != nil || status.State != provider.Stopped || status.Reason == "" {
		t.Errorf("Inspect = %+v, %v; want it stopped, with a reason", status, err)
	}

	stranger := exec.CommandContext(t.Context(), "cat")
	input, err := stranger.StdinPipe()
	testenv.Check(t, err)
	testenv.Check(t, stranger.Start())
	record, err := os.ReadFile(m.recordPath(spec.Name))
	testenv.Check(t, err)
	testenv.Check(t, os.WriteFile(m.recordPath(spec.Name), fmt.Appendf(record, `{"pid":%d,"started":"1"}`, stranger.Process.Pid), 0o600))
	f.Reopen(t)
	f.WantState(t, spec.Name, provider.Stopped)
	f.Attach(t, spec).Want(t, `echo ok`, "ok")
	testenv.Check(t, input.Close())
	testenv.Check(t, stranger.Wait())
}

func TestSpare(t *testing.T) {
	m := newMachine(t)
	f := m.fixture(t, "")
	spec := f.Spec(t)
	// startThenSpare returns the sandbox that it started and the spare that followed.
	startThenSpare := func() (sandbox, spare runRecord) {
		f.Start(t, spec)
		sandbox = m.record(t, spec.Name)
		testenv.Eventually(t, "a spare", func() bool {
			dirs, _ := os.ReadDir(filepath.Join(m.dir(), "sandboxes"))
			for _, dir := range dirs {
				if record, _ := os.ReadFile(m.recordPath(dir.Name())); dir.Name() != spec.Name && bytes.Contains(record, []byte(`"pid"`)) {
					spare = m.record(t, dir.Name())
				}
			}
			return spare.Pid != 0
		})
		if resources, err := f.List(t.Context()); err != nil || len(resources) != 2 {
			t.Errorf("listed %+v, %v; want only the sandbox and its volume", resources, err)
		}
		return sandbox, spare
	}
	_, killed := startThenSpare()
	testenv.Check(t, syscall.Kill(killed.Pid, syscall.SIGKILL))
	testenv.Eventually(t, "the spare to die", func() bool { return !exists(fmt.Sprint("/proc/", killed.Pid)) })
	_, expired := startThenSpare()
	testenv.Eventually(t, "the spare to expire", func() bool { return !exists(fmt.Sprint("/proc/", expired.Pid)) })

	var sandbox, spare runRecord
	testenv.Eventually(t, "a start to come soon enough for its spare", func() bool {
		earlier := spare
		sandbox, spare = startThenSpare()
		return sandbox.Pid == earlier.Pid
	})
	f.Reopen(t)
	if resources, err := f.List(t.Context()); err != nil || len(resources) != 2 {
		t.Errorf("the next provider listed %+v, %v", resources, err)
	}
	f.Attach(t, spec).Want(t, `echo ok`, "ok")
	testenv.Check(t, f.Remove(t.Context(), spec.Name))
	for _, r := range []runRecord{killed, expired, sandbox, spare} {
		wantGone(t, r)
	}
}

func wantGone(t *testing.T, r runRecord) {
	t.Helper()
	if exists(fmt.Sprint("/proc/", r.Pid)) {
		t.Error("the guest is left, or its zombie")
	}
	for _, dir := range r.Group.Dirs {
		if exists(dir) {
			t.Errorf("the cgroup %s is left", dir)
		}
	}
}

func TestNothingIsLeft(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	f := m.fixture(t, "")
	spec := f.Spec(t)
	f.Start(t, spec).Want(t, `sleep 1000 & for top in /workspace /tmp ~; do
		cd $top; mkdir -p closed/in $(printf 'deep/%.0s' $(seq 500)); touch closed/in/f; ln -s /usr closed/link; chmod 0 closed/in closed
	done; chmod 0 /workspace`, "")
	r := m.record(t, spec.Name)
	testenv.Check(t, f.Remove(t.Context(), spec.Name))
	testenv.Check(t, f.RemoveVolume(t.Context(), spec.Volume))

	wantGone(t, r)
	if mounts, _ := os.ReadFile("/proc/self/mountinfo"); bytes.Contains(mounts, []byte(spec.Name)) {
		t.Errorf("a mount is left:\n%s", mounts)
	}
	testenv.Eventually(t, "the trash to be emptied", func() bool {
		for _, dir := range []string{"sandboxes", "volumes", "trash"} {
			if entries, err := os.ReadDir(filepath.Join(m.dir(), dir)); err != nil || len(entries) > 0 {
				return false
			}
		}
		return true
	})
}

func TestHalfCreatedThingsAreFound(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	m := newMachine(t)
	m.cold = true // so that the cgroups have the sandbox's name
	f := m.fixture(t, "")
	bare, volume, unrecorded := f.Name(), f.Name(), f.Spec(t)
	testenv.Check(t, os.Mkdir(filepath.Join(m.dir(), "sandboxes", bare), 0o700))
	testenv.Check(t, os.Mkdir(filepath.Join(m.dir(), "volumes", volume), 0o700))
	f.Start(t, unrecorded)
	r := m.record(t, unrecorded.Name)
	if len(r.Group.Dirs) == 0 {
		testenv.Missing(t, "cgroups")
	}
	testenv.Check(t, os.Rename(filepath.Join(m.dir(), "sandboxes", unrecorded.Name), filepath.Join(m.dir(), "trash", "of-a-crashed-server")))
	f.Reopen(t)

	for _, name := range []string{bare, unrecorded.Name} {
		if _, ok := f.Listed(t, provider.KindSandbox, name); !ok {
			t.Errorf("%s is not listed", name)
		}
		testenv.Check(t, f.Remove(t.Context(), name))
		if _, ok := f.Listed(t, provider.KindSandbox, name); ok {
			t.Errorf("%s is still listed", name)
		}
	}
	_, err := syscall.Wait4(r.Pid, nil, 0, nil)
	testenv.Check(t, err)
	if listed, _ := f.Listed(t, provider.KindVolume, volume); listed.Labels.Created.IsZero() {
		t.Errorf("a half-created volume is listed as %+v", listed)
	}
	unrecorded.Volume = volume
	_, err = f.Create(t.Context(), unrecorded)
	providertest.WantFault(t, "Create over half a volume", err, fault.NotFound)
	testenv.Eventually(t, "old trash to go", func() bool { return !exists(filepath.Join(m.dir(), "trash", "of-a-crashed-server")) })
}

func TestForeignNamesAreRefused(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, "")
	for _, name := range []string{"", "airlock-other-s", f.Name() + "/../x"} {
		providertest.WantFault(t, "Remove "+name, f.Remove(t.Context(), name), fault.Invalid)
		providertest.WantFault(t, "RemoveVolume "+name, f.RemoveVolume(t.Context(), name), fault.Invalid)
	}
}
