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
	unix.Umask(0o022)

	// What needs no spec comes first: the server is still writing it, or keeps this guest as a spare.
	var s sandbox
	report := perform(
		step{StepNamespace, emptyBoundingSet},
		step{StepProc, s.openProc},
		step{StepNetwork, egress.PrepareNetwork},
		step{StepMounts, s.openDevices},
	)
	warmUp()
	control := os.NewFile(ControlFD, "control")
	var err error
	if s.Spec, s.trees, err = receive(control); err != nil {
		return fmt.Errorf("read the spec: %w", err)
	}
	if report.Step == "" {
		report = perform(
			step{StepNamespace, func() error { return os.NewSyscallError("sethostname", unix.Sethostname([]byte(s.Hostname))) }},
			step{StepMounts, s.stage},
			step{StepOverlay, s.stackOverlays},
			step{StepMounts, s.enterRoot},
			step{StepMounts, s.maskPaths},
			step{StepConfine, s.confine},
		)
	}
	report.AnyPort = s.Probe && egress.Redirecting()
	if err := errors.Join(json.NewEncoder(control).Encode(report), control.Close()); err != nil || s.Probe || report.Step != "" {
		return err
	}
	return s.serve()
}

type step struct {
	name Step
	run  func() error
}

// perform runs steps up to the first that fails.
func perform(steps ...step) Report {
	for _, step := range steps {
		if err := step.run(); err != nil {
			errno, _ := errors.AsType[unix.Errno](err)
			return Report{Step: step.name, Error: err.Error(), Errno: int(errno)}
		}
	}
	return Report{}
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

func (s *sandbox) serve() error {
	inherited := os.NewFile(ListenerFD, "listener")
	listener, err := net.FileListener(inherited)
	if err := errors.Join(err, inherited.Close()); err != nil {
		return err
	}
	runtime.SetDefaultGOMAXPROCS()
	return daemon.Run(daemon.Options{Listener: listener, Verifier: s.Verifier, DiskDirs: []*os.File{s.layer}})
}
