//go:build linux

// Package faults breaks what the server depends on, and requires a clear error and that nothing is lost.
package faults

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

const ownMountsVariable = "AIRLOCK_TEST_OWN_MOUNTS"

// TestMain gives the tests a mount namespace, so that their small disks end with them.
func TestMain(m *testing.M) {
	if os.Getenv(ownMountsVariable) != "" || os.Geteuid() != 0 {
		os.Exit(m.Run())
	}
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env = append(os.Environ(), ownMountsVariable+"=1")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func smallDisk(t *testing.T) string {
	testenv.Root(t)
	dir := testenv.Must(os.MkdirTemp("", "disk-"))
	testenv.Check(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64m,mode=755"))
	t.Cleanup(func() { testenv.Check(t, errors.Join(syscall.Unmount(dir, syscall.MNT_DETACH), os.Remove(dir))) })
	return dir
}

// fill takes all of a disk but spare bytes, until free is called or the test ends.
func fill(t *testing.T, disk string, spare int64) (free func()) {
	file := testenv.Must(os.CreateTemp(disk, "filler"))
	defer file.Close()
	zeros := testenv.Must(os.Open("/dev/zero"))
	defer zeros.Close()
	size, err := io.Copy(file, zeros)
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatal(err)
	}
	testenv.Check(t, file.Truncate(max(size-spare, 0)))
	free = func() { _ = os.Remove(file.Name()) }
	t.Cleanup(free)
	return free
}

// withWork makes a session that holds an unapplied file.
func withWork(h *e2e.Home, name string, flags ...string) {
	h.OK(append([]string{"create", "--name", name}, flags...)...)
	h.Shell(name, "echo kept > work")
}

func wantWork(t *testing.T, h *e2e.Home, names ...string) {
	t.Helper()
	for _, name := range names {
		if diff := h.OK("diff", name); !strings.Contains(diff, "+kept") || h.Shell(name, "cat work") != "kept" {
			t.Errorf("the work of %s is lost; its diff is %q", name, diff)
		}
	}
}

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

// refuses requires Airlock's own error with each of the texts, and lets the test go on.
func refuses(t *testing.T, h *e2e.Home, command string, texts ...string) {
	t.Helper()
	got := h.Run(strings.Fields(command)...)
	for _, text := range texts {
		if got.Code != api.ExitAirlock || !strings.Contains(got.Stderr, text) {
			t.Errorf("airlock %s: want %q, got %s", command, text, got)
		}
	}
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	for name, spare := range map[string]int64{"to the last byte": 0, "nearly": 1 << 20} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk, h := smallDisk(t), e2e.New(t)
			h.Dir = filepath.Join(disk, "home")
			withWork(h, "awake")
			withWork(h, "parked")
			h.OK("checkpoint", "parked", "early")
			h.OK("park", "parked")
			h.Shell("awake", "head -c 4000000 /dev/urandom > big")
			h.Write("big", noise(4<<20))

			free := fill(t, disk, spare)
			refuses(t, h, "run -- true", "free some space")
			refuses(t, h, "checkpoint awake", "free some space")
			refuses(t, h, "cp big awake:work", "free some space")
			refuses(t, h, "rm awake", "no space left")
			h.Run("run", "--empty", "--setup", "head -c 4000000 /dev/zero > big", "--", "true")
			h.Run("rollback", "parked", "early")
			h.Run("park", "awake")
			h.Run("gc")
			h.KillServer()

			free()
			wantWork(t, h, "awake", "parked")
			testenv.Same(t, "4000000", h.Shell("awake", "wc -c < big"))
			h.OK("rollback", "parked", "early")
			h.OK("run", "--", "test", "-s", "big")
		})
	}
}

func TestRemovingASessionFreesAFullDisk(t *testing.T) {
	t.Parallel()
	for name, stopped := range map[string]bool{"with a server": false, "with none": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disk, h := smallDisk(t), e2e.New(t)
			h.Dir = filepath.Join(disk, "home")
			withWork(h, "other")
			withWork(h, "hog")
			h.Shell("hog", "head -c 16000000 /dev/zero > ~/big")
			if stopped {
				h.OK("stop")
			}
			fill(t, disk, 0)
			h.OK("rm", "--force", "hog")
			testenv.Eventually(t, "the session's files to be deleted", func() bool {
				var space syscall.Statfs_t
				return syscall.Statfs(disk, &space) == nil && space.Bfree > space.Blocks/8
			})
			h.OK("run", "--empty", "--", "true")
			wantWork(t, h, "other")
		})
	}
}

func TestApplyOnAFullDiskChangesNothing(t *testing.T) {
	t.Parallel()
	disk, h := smallDisk(t), e2e.New(t)
	h.Project = filepath.Join(disk, "project")
	h.Write("first", "old\n")
	h.OK("run", "--name", "s", "--", "sh", "-c", "echo new > first; head -c 4000000 /dev/urandom > second")

	free := fill(t, disk, 1<<20)
	refuses(t, h, "apply", "free some space")
	refuses(t, h, "cp s:second first", "free some space")
	refuses(t, h, "run --name t --rm --patch ../patch -- dd if=/dev/urandom of=noise bs=1M count=2", "free some space")
	testenv.Same(t, 1, len(testenv.Must(os.ReadDir(h.Project))))
	testenv.Same(t, "old\n", string(testenv.Must(os.ReadFile(filepath.Join(h.Project, "first")))))

	free()
	h.OK("apply", "s")
	h.OK("apply", "t")
	testenv.Same(t, 3, len(testenv.Must(os.ReadDir(h.Project))))
}
