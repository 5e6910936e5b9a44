package providertest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

func statusMask(t *testing.T, status, field string) uint64 {
	t.Helper()
	match := regexp.MustCompile(`(?m)^` + field + `:\s*(\w+)$`).FindStringSubmatch(status)
	if match == nil {
		t.Fatalf("no %s in\n%s", field, status)
	}
	mask, err := strconv.ParseUint(match[1], 16, 64)
	testenv.Check(t, err)
	return mask
}

func (f *Fixture) testIsolation(t *testing.T, s *Sandbox) {
	t.Run("NoPrivileges", func(t *testing.T) {
		s.Want(t, `id -u; id -g`, "1000\n1000")
		status := s.Output(t, Command("cat", "/proc/self/status"))
		for field, want := range map[string]uint64{"CapInh": 0, "CapPrm": 0, "CapEff": 0, "CapBnd": f.options.Bounding, "CapAmb": 0, "NoNewPrivs": 1, "Seccomp": 2} {
			if got := statusMask(t, status, field); got != want {
				t.Errorf("%s is %#x, want %#x", field, got, want)
			}
		}
		s.Refuses(t, `unshare -U true`)
		s.Refuses(t, `mkdir /tmp/point; mount -t tmpfs none /tmp/point`)
	})

	t.Run("OnlyTheGivenEnvironmentAndDescriptors", func(t *testing.T) {
		if got := s.Output(t, Command("env")); strings.Count(got, "\n") != 1 {
			t.Errorf("the environment is more than PATH and HOME:\n%s", got)
		}
		if got := strings.Fields(s.Output(t, Command("ls", "/proc/self/fd"))); len(got) > 4 { // one is the listing's
			t.Errorf("a command inherits the descriptors %v", got)
		}
	})

	t.Run("GuestIsOutOfReach", func(t *testing.T) {
		s.Refuses(t, `cat /proc/$PPID/environ`)
		s.Refuses(t, `readlink /proc/$PPID/fd/0`)
		if file, err := s.ReadFile(t.Context(), "/proc/self/environ", 0, 0); err == nil {
			_ = file.Close()
			t.Error("the guest opened its own /proc")
		}
	})

	t.Run("KernelIsMasked", func(t *testing.T) {
		s.Want(t, `for file in kcore keys timer_list; do head -c 1 /proc/$file 2>/dev/null || true; done`, "")
		// Its own host name, so that nothing else changes if this is allowed.
		s.Refuses(t, `echo changed >/proc/sys/kernel/hostname`)
		s.Want(t, `cd /sys/fs/cgroup; for file in *.max cgroup.procs */*.max */*.limit_in_bytes */cpu.cfs_quota_us */cgroup.procs; do
			if test -e "$file" && (exec 3>>"$file") 2>/dev/null; then echo "$file is writable"; fi; done`, "")
	})

	t.Run("NothingOfTheServer", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "private")
		testenv.Check(t, os.WriteFile(file, nil, 0o644))
		s.Want(t, fmt.Sprintf(`test ! -e '%s'`, file), "")
		if strings.Contains(s.Output(t, Shell(`cat /proc/[0-9]*/cmdline 2>/dev/null || true`)), os.Args[0]) {
			t.Error("the sandbox sees the server's process")
		}
	})

	t.Run("ServersLoopbackIsUnreachable", func(t *testing.T) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testenv.Check(t, err)
		defer listener.Close()
		port := listener.Addr().(*net.TCPAddr).Port
		if conn, err := s.Dial(t.Context(), uint16(port)); err == nil {
			_ = conn.Close()
			t.Error("the sandbox shares the server's loopback")
		}
	})

	t.Run("NothingOfANeighbour", func(t *testing.T) {
		neighbour := f.Start(t, f.Spec(t))
		neighbour.Want(t, `for dir in /workspace ~ /tmp /dev/shm; do touch $dir/theirs; done; sleep 7004 &`, "")
		s.Want(t, `for dir in /workspace ~ /tmp /dev/shm; do test ! -e $dir/theirs; done`, "")
		if s.count(t, "7004") != 0 {
			t.Error("the sandbox sees a neighbour's process")
		}
		testenv.Check(t, f.Remove(t.Context(), neighbour.Spec.Name))
	})

	if f.Offers.HostMounts {
		t.Run("MountsAreReadOnly", func(t *testing.T) {
			spec, dir := f.Spec(t), t.TempDir()
			testenv.Check(t, os.Chmod(dir, 0o777))
			testenv.Check(t, os.WriteFile(filepath.Join(dir, "file"), []byte("shown"), 0o644))
			spec.Mounts = []string{dir}
			mounted := f.Start(t, spec)
			mounted.Want(t, fmt.Sprintf(`cat '%s/file'`, dir), "shown")
			mounted.Refuses(t, fmt.Sprintf(`touch '%s/new'`, dir))
			testenv.Check(t, f.Remove(t.Context(), spec.Name))
		})
	}
}
