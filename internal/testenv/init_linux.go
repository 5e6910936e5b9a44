package testenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Init is PID 1 of new pid, mount and network namespaces. All in them ends with it, and it with this process.
type Init struct {
	*os.Process
	Exited <-chan struct{}
}

// StartInit starts cmd as an Init. It needs root.
func StartInit(cmd *exec.Cmd) (*Init, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWPID | unix.CLONE_NEWNET
	cmd.SysProcAttr.Unshareflags, cmd.SysProcAttr.Pdeathsig = unix.CLONE_NEWNS, unix.SIGKILL
	started, exited := make(chan error), make(chan struct{})
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return &Init{Process: cmd.Process, Exited: exited}, nil
}

// Kill returns once no process of the namespaces is left. It may be called again.
func (i *Init) Kill() {
	_ = i.Process.Kill()
	<-i.Exited
}

// InNetwork runs open on a thread whose new sockets belong to the network namespace.
func (i *Init) InNetwork(open func() error) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", i.Pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
		if err == nil {
			err = open()
		}
		result <- err
	}()
	return <-result
}

// RemoveCgroups removes the empty cgroups of a name, in every hierarchy, with those below them.
func RemoveCgroups(name string) (err error) {
	var cgroups []string
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && strings.Contains(path, name) {
			cgroups = append(cgroups, path)
		}
		return nil
	})
	for _, path := range slices.Backward(cgroups) {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
