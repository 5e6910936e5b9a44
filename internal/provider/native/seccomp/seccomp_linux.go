// Package seccomp compiles Docker's default profile for the machine's own
// architecture. System calls with the same verdict merge into ranges that are
// found by binary search, which the kernel loads far faster than a list.
package seccomp

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"

	"github.com/elastic/go-seccomp-bpf/arch"
	docker "github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

type program = []unix.SockFilter

// Offsets into the kernel's struct seccomp_data.
const (
	numberOffset = 0
	archOffset   = 4
	argsOffset   = 16
)

// Filter returns a BPF program in the kernel's layout. The system calls named
// in pretend do nothing and succeed.
//
// A call through another architecture's entry point, such as a 32-bit program
// makes, kills the process.
func Filter(pretend ...string) ([]byte, error) {
	machine, known := map[string]*arch.Info{"amd64": arch.X86_64, "arm64": arch.AARCH64}[runtime.GOARCH]
	if !known {
		return nil, fmt.Errorf("no seccomp filter for %s: only amd64 and arm64 have one", runtime.GOARCH)
	}
	verdicts, err := profile(machine)
	if err != nil {
		return nil, err
	}
	for _, name := range pretend {
		if number, ok := machine.SyscallNames[name]; ok {
			verdicts[number] = program{errno(0)}
		}
	}

	var spans []span
	last := slices.Max(slices.Collect(maps.Keys(verdicts)))
	for number := 0; number <= last; number++ {
		verdict := verdicts[number]
		if len(verdict) != 1 { // no rule, or only conditional ones
			verdict = append(verdict, errno(unix.EPERM))
		}
		if len(spans) == 0 || !slices.Equal(verdict, spans[len(spans)-1].verdict) {
			spans = append(spans, span{uint32(number), verdict})
		}
	}
	// Calls newer than the profile look unimplemented, so that libc falls back. x32's land here too.
	spans = append(spans, span{uint32(last + 1), program{errno(unix.ENOSYS)}})

	return binary.Append(nil, binary.NativeEndian, append(program{
		load(archOffset),
		jump(unix.BPF_JEQ, uint32(machine.ID), 1, 0),
		ret(unix.SECCOMP_RET_KILL_PROCESS),
		load(numberOffset),
	}, search(spans)...))
}

// profile returns the code for each system call that the profile names.
func profile(machine *arch.Info) (map[int]program, error) {
	rules, err := docker.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	if err != nil {
		return nil, err
	}
	verdicts := map[int]program{}
	for _, rule := range rules.Syscalls {
		code, err := compile(rule)
		if err != nil {
			return nil, err
		}
		for _, name := range rule.Names {
			number, ok := machine.SyscallNames[name]
			if !ok {
				continue
			}
			if len(rule.Args) == 0 {
				verdicts[number] = code
			} else if len(verdicts[number]) != 1 {
				verdicts[number] = append(verdicts[number], code...)
			}
		}
	}
	return verdicts, nil
}

// compile returns code that gives a rule's verdict, or runs off its end if the rule does not apply.
func compile(rule specs.LinuxSyscall) (program, error) {
	var verdict unix.SockFilter
	switch {
	case rule.Action == specs.ActAllow:
		verdict = ret(unix.SECCOMP_RET_ALLOW)
	case rule.Action == specs.ActErrno && rule.ErrnoRet != nil:
		verdict = errno(unix.Errno(*rule.ErrnoRet))
	default:
		return nil, fmt.Errorf("seccomp rule for %v: unknown action %s", rule.Names, rule.Action)
	}
	if len(rule.Args) == 0 {
		return program{verdict}, nil
	}
	// The profile tests only arguments of which the kernel reads the low 32 bits.
	if arg := rule.Args[0]; len(rule.Args) == 1 && arg.Value <= math.MaxUint32 {
		low, value := load(argsOffset+8*uint32(arg.Index)), uint32(arg.Value)
		switch {
		case arg.Op == specs.OpEqualTo:
			return program{low, jump(unix.BPF_JEQ, value, 0, 1), verdict}, nil
		case arg.Op == specs.OpLessThan:
			return program{low, jump(unix.BPF_JGE, value, 1, 0), verdict}, nil
		case arg.Op == specs.OpMaskedEqual && arg.ValueTwo == 0:
			return program{low, jump(unix.BPF_JSET, value, 1, 0), verdict}, nil
		}
	}
	return nil, fmt.Errorf("seccomp rule for %v: unknown condition %v", rule.Names, rule.Args)
}

// span is a run of system calls, up to the next span's first, that share a verdict.
type span struct {
	first   uint32
	verdict program
}

func search(spans []span) program {
	if len(spans) == 1 {
		return spans[0].verdict
	}
	middle := len(spans) / 2
	below, above := search(spans[:middle]), search(spans[middle:])
	if len(below) <= math.MaxUint8 {
		return slices.Concat(program{jump(unix.BPF_JGE, spans[middle].first, uint8(len(below)), 0)}, below, above)
	}
	far := unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(below))}
	return slices.Concat(program{jump(unix.BPF_JGE, spans[middle].first, 0, 1), far}, below, above)
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func jump(test uint16, value uint32, ifTrue, ifFalse uint8) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: ifTrue, Jf: ifFalse}
}

func ret(action uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: action}
}

func errno(e unix.Errno) unix.SockFilter { return ret(unix.SECCOMP_RET_ERRNO | uint32(e)) }
