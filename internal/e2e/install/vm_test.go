//go:build linux

package install

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/airlock-run/airlock/internal/testenv"
)

const (
	// bootedForJob is on the kernel's command line in the VM, and nowhere else.
	bootedForJob = "systemd.unit=job.service"
	// underEmulation turns off what is slow there, or takes a busy host for a fault.
	underEmulation = "mitigations=off init_on_alloc=0 norandmaps no_timer_check nowatchdog systemd.default_timeout_start_sec=600"
)

// TestVM runs TestPackage in an emulated machine, which has no network and whose disk is thrown away.
// AIRLOCK_TEST_VM_RUN picks among its subtests.
func TestVM(t *testing.T) {
	t.Parallel()
	image := os.Getenv("AIRLOCK_TEST_VM")
	if image == "" {
		testenv.Missing(t, "a machine from internal/e2e/install/build-vm, in AIRLOCK_TEST_VM")
	}
	qemu, dir := testenv.Program(t, "qemu-system-x86_64"), t.TempDir()
	run(t, "cp", released(t, "airlock_*_amd64.deb")[0], filepath.Join(dir, "airlock.deb"))
	run(t, "cp", testenv.Must(os.Executable()), filepath.Join(dir, "install.test"))
	run(t, "go", "test", "-c", "-ldflags=-s", "-o", dir, module+"/internal/provider/native")
	job := insideEnv + " ./install.test -test.v -test.timeout 0 -test.run '^TestPackage$/" + cmp.Or(os.Getenv("AIRLOCK_TEST_VM_RUN"), ".") + "'"
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "job.sh"), []byte(job), 0o644))
	run(t, "tar", "-cf", filepath.Join(dir, "job.tar"), "--mode=755", "-C", dir, "airlock.deb", "install.test", "native.test", "job.sh")

	ctx := t.Context()
	if deadline, ok := t.Deadline(); ok { // leave time to show how far it got
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-15*time.Second))
		defer cancel()
	}
	// This is the longest test, and would else end alone. Without the right to, nice only warns.
	vm := exec.CommandContext(ctx, "nice", "-n", "-4", qemu, "-accel", "tcg", "-machine", "q35", "-smp", "1", "-m", "2048",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-kernel", filepath.Join(image, "vmlinuz"), "-initrd", filepath.Join(image, "initrd"),
		"-append", "console=ttyS0 quiet panic=-1 "+underEmulation+" "+bootedForJob,
		"-device", "nvme,id=disks,serial=disks",
		"-drive", "if=none,id=root,format=raw,snapshot=on,file="+filepath.Join(image, "root.img"), "-device", "nvme-ns,drive=root,nsid=1",
		"-drive", "if=none,id=job,format=raw,snapshot=on,file=job.tar", "-device", "nvme-ns,drive=job,nsid=2",
		"-serial", "file:console", "-serial", "file:output", "-serial", "file:status")
	vm.Dir, vm.SysProcAttr = dir, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	complaints, err := vm.CombinedOutput()
	t.Logf("QEMU used %s of CPU\n%s", vm.ProcessState.UserTime()+vm.ProcessState.SystemTime(), complaints)
	transcript := read(t, dir, "output")
	t.Log(transcript)
	// QEMU succeeds even after a kernel panic.
	if status := strings.TrimSpace(read(t, dir, "status")); err != nil || status != "0" || !strings.Contains(transcript, "--- PASS: TestPackage ") {
		t.Errorf("the job ended with the status %q (%v); the console:\n%s", status, err, read(t, dir, "console"))
	}
}
