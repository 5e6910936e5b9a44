package native

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func wantDiagnosis(t *testing.T, err error, cause, fix string) {
	t.Helper()
	if !fault.Is(err, fault.Unsupported) || !strings.Contains(err.Error(), cause) || !strings.Contains(fault.HintOf(err), fix) {
		t.Errorf("got %v with the fix %q; want %q and %q", err, fault.HintOf(err), cause, fix)
	}
}

func wantRefusal(t *testing.T, guest, cause, fix string) {
	t.Helper()
	p, err := New(Options{Dir: t.TempDir(), Installation: "refused", Guest: guest})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	_, err = p.Capabilities(t.Context())
	wantDiagnosis(t, err, cause, fix)
	if left, _ := filepath.Glob(filepath.Join(p.dir, "[sv]*", "*")); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestUnusableGuest(t *testing.T) {
	wantRefusal(t, filepath.Join(t.TempDir(), "airlock-guest"), "airlock-guest is missing", "go install")
	wantRefusal(t, testenv.Program(t, "env"), "dynamically linked", "CGO_ENABLED=0")
	wantRefusal(t, "/etc/passwd", "not a Linux program", "install it again")
}

// inChild reports whether this is a process of the test's own. If not, it runs the test in one.
func inChild(t *testing.T, attr *syscall.SysProcAttr) bool {
	t.Helper()
	const variable = "AIRLOCK_NATIVE_TEST_RESTRICTED"
	if os.Getenv(variable) != "" {
		return true
	}
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), variable+"=1", "AIRLOCK_TEST_BIN="+filepath.Dir(testenv.Guest(t))), attr
	if output, err := cmd.CombinedOutput(); err != nil || !bytes.Contains(output, []byte("--- PASS")) {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}

func TestUserNamespacesTurnedOff(t *testing.T) {
	testenv.Root(t)
	everyone := []syscall.SysProcIDMap{{Size: 1<<31 - 1}}
	if !inChild(t, &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: everyone, GidMappings: everyone, GidMappingsEnableSetgroups: true}) {
		return
	}
	// The setting belongs to the user namespace, so this must not be the machine's.
	if ids := hostProc.read("self/uid_map"); !strings.HasSuffix(ids, " 2147483647") {
		t.Fatalf("not in the test's own user namespace: %s", ids)
	}
	if err := os.WriteFile("/proc/sys/user/max_user_namespaces", []byte("0"), 0); err != nil {
		t.Fatal(err)
	}
	wantRefusal(t, testenv.Guest(t), "user.max_user_namespaces=0", "sysctl -w user.max_user_namespaces=")
}

func TestUnderAContainersSeccomp(t *testing.T) {
	if !inChild(t, nil) {
		return
	}
	code, err := filter()
	if err != nil {
		t.Fatal(err)
	}
	runtime.LockOSThread()
	program := unix.SockFprog{Len: uint16(len(code) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&code[0]))}
	_ = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program))); errno != 0 {
		t.Fatal(errno)
	}
	wantRefusal(t, testenv.Guest(t), "seccomp", "--security-opt seccomp=unconfined")
}

// These settings exist only in some distributions' kernels, and are the whole machine's.
func TestDistributionsRules(t *testing.T) {
	for _, c := range []struct{ setting, value, cause, fix string }{
		{"apparmor_restrict_unprivileged_userns", "1", "AppArmor", "apparmor_parser -r"},
		{"unprivileged_userns_clone", "0", "reserves for root", "sysctl -w kernel.unprivileged_userns_clone=1"},
	} {
		proc := t.TempDir()
		_ = os.MkdirAll(filepath.Join(proc, "sys/kernel"), 0o755)
		if err := os.WriteFile(filepath.Join(proc, "sys/kernel", c.setting), []byte(c.value+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		wantDiagnosis(t, procDir(proc).whyForbidden(errPowerless), c.cause, c.fix)
	}
}

func TestThirtyTwoBitCallsAreFatal(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("the program below is for x86")
	}
	const address, headers = 0x8048000, 52 + 32
	exit42 := []byte{0xb8, 1, 0, 0, 0, 0xbb, 42, 0, 0, 0, 0xcd, 0x80} // mov eax, 1; mov ebx, 42; int 0x80
	size := uint32(headers + len(exit42))
	program, _ := binary.Append(nil, binary.LittleEndian, struct {
		elf.Header32
		elf.Prog32
	}{
		elf.Header32{Ident: [16]byte{0x7f, 'E', 'L', 'F', 1, 1, 1}, Type: 2, Machine: 3, Version: 1, Entry: address + headers, Phoff: 52, Ehsize: 52, Phentsize: 32, Phnum: 1},
		elf.Prog32{Type: 1, Vaddr: address, Filesz: size, Memsz: size, Flags: 5, Align: 0x1000},
	})
	dir := t.TempDir()
	f := providertest.NewFixture(t, func(t testing.TB, installation string) provider.Provider {
		p, err := New(Options{Dir: dir, Installation: installation, Guest: testenv.Guest(t)})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}, providertest.Options{})
	s := f.Start(t, f.Spec(t))
	if err := s.WriteFile(t.Context(), "/tmp/old", 0o755, bytes.NewReader(append(program, exit42...))); err != nil {
		t.Fatal(err)
	}
	// A kernel without 32-bit support does not even start it.
	if exit := s.Do(t, providertest.Command("/tmp/old")).Exit; exit.Signal != int(unix.SIGSYS) && exit.Code != 126 {
		t.Errorf("got %+v, want SIGSYS", exit)
	} else {
		t.Logf("%+v", exit)
	}
}
