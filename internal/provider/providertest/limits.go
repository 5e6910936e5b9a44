package providertest

import (
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/testenv"
)

// A limit that is hit is named, and the sandbox survives it. Every workload is
// bounded by itself, in case the limit does not hold.
func (f *Fixture) testLimits(t *testing.T) {
	spec := f.Spec(t)
	spec.Limits = api.Limits{CPUs: 1, Memory: 128 << 20, Pids: 64, Disk: 32 << 20}
	if f.options.VirtualMachine {
		spec.Limits.Memory = 1 << 30 // it must hold a kernel too
	}
	s := f.Start(t, spec)
	wantEnd := func(t *testing.T, script string, reason api.ExitReason, message string) {
		t.Helper()
		if result := s.Do(t, Shell(script)); result.Exit.Reason != reason || !strings.Contains(result.Exit.Message, message) {
			t.Errorf("%s\nended with %+v, want %s naming %q\n%s", script, result.Exit, reason, message, result.Stderr.Head)
		}
		testenv.Check(t, s.KillAll(t.Context()))
		s.Want(t, `echo next`, "next")
	}

	if f.Control(api.ControlMemory) == api.Enforced {
		t.Run("Memory", func(t *testing.T) {
			if f.options.VirtualMachine {
				s.Want(t, `read _ kib _ </proc/meminfo; test $kib -le 1048576 && echo within`, "within")
				return
			}
			wantEnd(t, `exec dd if=/dev/zero of=/dev/null bs=536870912 count=1`, api.OutOfMemory, "out of memory (128m)")
		})
	}
	t.Run("PlainKill", func(t *testing.T) { wantEnd(t, `kill -9 $$`, api.Signalled, "") })

	if f.Control(api.ControlPids) == api.Enforced {
		t.Run("Pids", func(t *testing.T) {
			s.Want(t, `for i in $(seq 60); do sleep 7030 & done`, "")
			testenv.Check(t, s.KillAll(t.Context()))
			wantEnd(t, `for i in $(seq 200); do sleep 7030 & done`, api.PidLimit, "64")
		})
	}

	t.Run("EndlessOutput", func(t *testing.T) {
		// More than the memory limit, so a log without a bound would not fit.
		s.Want(t, `(sleep 0.1; head -c 200000000 /dev/zero; touch /tmp/printed) &`, "")
		s.Want(t, `while test ! -e /tmp/printed; do sleep 0.05; done`, "")
	})

	if f.Control(api.ControlCPU) == api.Enforced {
		t.Run("CPU", func(t *testing.T) {
			if f.options.VirtualMachine {
				s.Want(t, `nproc`, "1")
				return
			}
			s.Want(t, `cd /sys/fs/cgroup; if test -e cpu.max; then cat cpu.max; else echo $(cat cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us); fi`, "100000 100000")
		})
	}

	if f.Control(api.ControlDisk) == api.Monitored {
		t.Run("Disk", func(t *testing.T) {
			wantEnd(t, `exec 3>big; for i in $(seq 600); do head -c 1000000 /dev/zero >&3; test $i -lt 40 || sleep 0.2; done`, api.DiskLimit, "32m")
			testenv.Eventually(t, "room to be made", func() bool { return s.Do(t, Shell(`rm -f big; echo small >file`)).Exit.Code == 0 })
		})
	}
}
