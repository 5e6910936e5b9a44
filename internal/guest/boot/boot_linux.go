package boot

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/guest/daemon"
	"github.com/airlock-run/airlock/internal/guest/egress"
)

// Main boots the sandbox and serves it until the guest ends.
func Main([]string) error {
	if os.Getpid() != 1 {
		return errors.New("boot is only for the native provider, which starts it in new namespaces")
	}
	_ = unix.Close(ProgramFD)
	unix.CloseOnExec(ListenerFD)
	// ps would otherwise show the number of the descriptor that was executed.
	_ = os.WriteFile("/proc/self/comm", []byte("airlock-guest"), 0)
	// This needs no spec, so it overlaps with the server's share of the work.
	bounded := emptyBoundingSet()

	control := os.NewFile(ControlFD, "control")
	spec, trees, err := receive(control)
	if err != nil {
		return fmt.Errorf("read the spec: %w", err)
	}
	s := sandbox{Spec: spec, trees: trees}
	report := Report{Step: StepNamespace}
	if err = bounded; err == nil {
		report.Step, err = s.build()
	}
	report.AnyPort = spec.Probe && egress.Redirecting()
	if err != nil {
		errno, _ := errors.AsType[unix.Errno](err)
		report.Error, report.Errno = err.Error(), int(errno)
	}
	if err := errors.Join(err, json.NewEncoder(control).Encode(report), control.Close()); err != nil || spec.Probe {
		return err
	}
	return s.serve()
}

// receive reads a spec, and the descriptors that come with its first bytes.
func receive(control *os.File) (spec Spec, trees []int, err error) {
	first, rights := make([]byte, 8<<10), make([]byte, unix.CmsgSpace(4*MaxTrees))
	n, rightsLen := 0, 0
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		n, rightsLen, _, _, err = unix.Recvmsg(ControlFD, first, rights, unix.MSG_CMSG_CLOEXEC)
	}
	if err != nil {
		return spec, nil, err
	}
	messages, err := unix.ParseSocketControlMessage(rights[:rightsLen])
	if len(messages) > 0 {
		trees, err = unix.ParseUnixRights(&messages[0])
	}
	if err == nil {
		err = json.NewDecoder(io.MultiReader(bytes.NewReader(first[:n]), control)).Decode(&spec)
	}
	return spec, trees, err
}

// sandbox is a boot in progress.
type sandbox struct {
	Spec
	trees   []int   // detached mounts, one for each of Spec.Trees
	pending []mount // to attach once the host's files are out of reach
	proc    int
	layer   *os.File
}

// build returns the step that failed, if one did.
func (s *sandbox) build() (Step, error) {
	unix.Umask(0o022)
	for _, step := range []struct {
		name Step
		run  func() error
	}{
		{StepNamespace, func() error { return os.NewSyscallError("sethostname", unix.Sethostname([]byte(s.Hostname))) }},
		{StepProc, s.openProc},
		{StepMounts, s.stage},
		{StepOverlay, s.stackOverlays},
		{StepMounts, s.enterRoot},
		{StepNetwork, egress.PrepareNetwork},
		{StepMounts, s.maskPaths},
		{StepConfine, s.confine},
	} {
		if err := step.run(); err != nil {
			return step.name, err
		}
	}
	return "", nil
}

func (s *sandbox) serve() error {
	inherited := os.NewFile(ListenerFD, "listener")
	listener, err := net.FileListener(inherited)
	if err := errors.Join(err, inherited.Close()); err != nil {
		return err
	}
	runtime.SetDefaultGOMAXPROCS()
	return daemon.Run(daemon.Options{Listener: listener, Verifier: s.Verifier, DiskDirs: []*os.File{s.layer}})
}
