package seccomp

import (
	"encoding/binary"
	"runtime"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	docker "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

const (
	allow  = unix.SECCOMP_RET_ALLOW
	deny   = unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)
	absent = unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)
)

func TestFilter(t *testing.T) {
	code, err := Filter("fchownat")
	if err != nil {
		t.Fatal(err)
	}
	raw := make([]bpf.RawInstruction, len(code)/unix.SizeofSockFilter)
	_, _ = binary.Decode(code, binary.NativeEndian, raw)
	instructions, _ := bpf.Disassemble(raw)
	vm, err := bpf.NewVM(instructions)
	if err != nil {
		t.Fatal(err)
	}
	machine, _ := arch.GetInfo(runtime.GOARCH)
	verdict := func(id arch.AuditArch, number int, argument uint32) uint32 {
		data, _ := binary.Append(nil, binary.BigEndian, [16]uint32{0: uint32(number), 1: uint32(id), 4: argument})
		result, err := vm.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return uint32(result)
	}

	for _, c := range []struct {
		number         int
		argument, want uint32
	}{
		{unix.SYS_CLONE, uint32(unix.SIGCHLD), allow}, {unix.SYS_CLONE, unix.CLONE_NEWUSER, deny}, {unix.SYS_CLONE3, 0, absent},
		{unix.SYS_SOCKET, unix.AF_INET, allow}, {unix.SYS_SOCKET, unix.AF_NETLINK, allow}, {unix.SYS_SOCKET, unix.AF_VSOCK, deny},
		{unix.SYS_PERSONALITY, 0, allow}, {unix.SYS_PERSONALITY, 0x40000, deny},
		{unix.SYS_FCHOWNAT, 0, unix.SECCOMP_RET_ERRNO}, {1000, 0, absent}, {1<<30 | unix.SYS_READ, 0, absent},
	} {
		if got := verdict(machine.ID, c.number, c.argument); got != c.want {
			t.Errorf("call %d with %#x: got %#x, want %#x", c.number, c.argument, got, c.want)
		}
	}
	for _, foreign := range []*arch.Info{arch.I386, arch.ARM} {
		if got := verdict(foreign.ID, 1, 0); got != unix.SECCOMP_RET_KILL_PROCESS {
			t.Errorf("a call for %s: got %#x", foreign.Name, got)
		}
	}

	rules, err := docker.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	if err != nil {
		t.Fatal(err)
	}
	for name, number := range machine.SyscallNames {
		want := slices.ContainsFunc(rules.Syscalls, func(rule specs.LinuxSyscall) bool {
			return rule.Action == specs.ActAllow && slices.Contains(rule.Names, name)
		})
		if got := verdict(machine.ID, number, 0) == allow; got != want && name != "fchownat" {
			t.Errorf("%s: allowed is %v, and Docker's profile says %v", name, got, want)
		}
	}
}
