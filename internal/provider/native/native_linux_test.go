package native_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native"
	"github.com/airlock-run/airlock/internal/provider/native/cgroup"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// machine is the state of one Airlock home.
type machine struct {
	home   string
	images *image.Store
	cold   bool // keep no spare
}

func newMachine(t testing.TB) machine {
	t.Helper()
	// Closed to other users, and longer than a socket's path may be.
	m := machine{home: filepath.Join(t.TempDir(), strings.Repeat("long, path:", 12))}
	testenv.Check(t, os.Mkdir(m.home, 0o700))
	var err error
	m.images, err = image.Open(image.Options{Dir: filepath.Join(m.home, "images"), IDs: native.ImageIDs()})
	testenv.Check(t, err)
	t.Cleanup(m.images.Close)
	return m
}

func (m machine) dir() string { return filepath.Join(m.home, "native") }

func (m machine) open(t testing.TB, installation string) provider.Provider {
	t.Helper()
	p, err := native.New(native.Options{Dir: m.dir(), Installation: installation, Guest: testenv.Guest(t), Images: m.images, Private: []string{m.home}, Spare: !m.cold})
	testenv.Check(t, err)
	return p
}

func (m machine) fixture(t testing.TB, ref string) *providertest.Fixture {
	t.Helper()
	return providertest.NewFixture(t, m.open, providertest.Options{Image: ref})
}

func TestConformanceOnHost(t *testing.T) {
	t.Parallel()
	var options providertest.Options
	for _, program := range []string{"bash", "python3", "git"} {
		if _, err := exec.LookPath("/usr/bin/" + program); err == nil {
			options.Programs = append(options.Programs, program)
		}
	}
	providertest.Run(t, newMachine(t).open, options)
}

func TestConformanceOnBusybox(t *testing.T) {
	t.Parallel()
	providertest.Run(t, newMachine(t).open, providertest.Options{Image: imagetest.Busybox(t)})
}

func TestAsOrdinaryUser(t *testing.T) {
	t.Parallel()
	testenv.RerunAsUser(t, []string{testenv.Guest(t)}, "TestConformanceOnHost", "TestConformanceOnBusybox", "TestGuestIsConfinedOnEveryThread",
		"TestSandboxOutlivesAKilledServer", "TestNothingIsLeft", "TestHostImage", "TestMounts", "TestMountsThatAreRefused",
		"TestBareImage", "TestDeepImage", "TestRootLayerCountsTowardsTheDisk", "TestHostileImage", "TestWorkdirOfTheImage", "TestRootInstallsAPackage", "TestCommitWithoutRoot", "TestUnderAContainersSeccomp")
}

func TestAsOrdinaryUserWithCgroups(t *testing.T) {
	t.Parallel()
	if os.Getenv(childVariable) != "" {
		testenv.RerunAsUser(t, []string{testenv.Guest(t)}, "TestControlsAreTruthful", "TestConformanceOnBusybox", "TestNothingIsLeft")
		return
	}
	testenv.Root(t)
	name := "airlock-test-" + rand.Text()
	group := cgroup.Detect(name, "").Group(name)
	if group.Unified || group.Dirs["memory"] == "" {
		testenv.Missing(t, "cgroup v1")
	}
	defer func() { testenv.Check(t, group.Remove(context.Background())) }()
	for _, dir := range group.Dirs {
		testenv.Check(t, errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o777), os.Chmod(filepath.Join(dir, "tasks"), 0o666)))
	}
	var output bytes.Buffer
	cmd := child(t, "delegated")
	cmd.Stdout, cmd.Stderr = &output, &output
	testenv.Check(t, group.Start(cmd.SysProcAttr, cmd.Start))
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, &output)
	}
}

func TestControlsAreTruthful(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, "")
	spec := f.Spec(t)
	spec.Limits.Memory, spec.Limits.Pids = 100<<20, 100
	s := f.Start(t, spec)
	shown := s.Output(t, providertest.Shell(`cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes pids.max pids/pids.max 2>/dev/null || true`))
	enforced := f.Control(api.ControlMemory) == api.Enforced && f.Control(api.ControlPids) == api.Enforced
	if enforced != (shown == "104857600\n116") || !enforced && os.Getenv(childVariable) == "delegated" {
		t.Fatalf("the sandbox sees the limits %q, and the controls are %+v", shown, f.Offers.Controls)
	}
	if !enforced {
		return
	}
	s.Want(t, `cd /sys/fs/cgroup; test "$(cat memory.swap.max 2>/dev/null)" = 0 || test "$(cat memory/memory.memsw.limit_in_bytes)" = 104857600`, "")
	status, err := f.Inspect(t.Context(), spec.Name)
	if usage := status.Usage; err != nil || usage.MemoryBytes <= 0 || usage.Pids == 0 || usage.CPUSeconds <= 0 {
		t.Errorf("Inspect = %+v, %v", status, err)
	}
}

// childVariable tells a test that it runs in a process of its own, and for what.
const childVariable = "AIRLOCK_NATIVE_TEST_CHILD"

// child returns a command that runs the calling test again.
func child(t *testing.T, role string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childVariable+"="+role, "AIRLOCK_TEST_BIN="+filepath.Dir(testenv.Guest(t)))
	cmd.SysProcAttr = &syscall.SysProcAttr{}
	return cmd
}

// Where systemd offers a scope, the limits must then be enforced. Elsewhere the command must just run.
func TestInScope(t *testing.T) {
	t.Parallel()
	self, err := os.Executable()
	testenv.Check(t, err)
	argv := cgroup.InScope(t.Context(), []string{self, "-test.run", "^TestControlsAreTruthful$"})
	role := "delegated"
	if _, unified := os.Stat("/sys/fs/cgroup/cgroup.controllers"); argv[0] == self || unified != nil {
		role = "plain"
	}
	t.Logf("%s: %q", role, argv)
	cmd := child(t, role)
	cmd.Path, cmd.Args = argv[0], argv
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}
