package process

import (
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/guest/procfs"
	"github.com/airlock-run/airlock/internal/guest/self"
	"github.com/airlock-run/airlock/internal/guest/sudo"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// StartSudo is a sudo.Starter. The new process bears its caller's mark, and so ends with that command's tree.
func (t *Table) StartSudo(request sudo.Request, streams [3]uintptr, caller int) (pid int, exit func() int, err error) {
	mark := procfs.LockLimit(caller)
	t.mu.Lock()
	defer t.mu.Unlock()
	bear(mark)
	attr := &syscall.ProcAttr{Dir: request.Dir, Env: request.Env, Files: streams[:], Sys: &syscall.SysProcAttr{Setsid: true}}
	self.Expendable(func() {
		pid, err = syscall.ForkExec(wire.SudoPath, append([]string{"sudo"}, request.Args[1:]...), attr)
	})
	if err != nil {
		return 0, nil, err
	}
	status := make(chan unix.WaitStatus, 1)
	t.children[pid] = status
	return pid, func() int { return exitOf(<-status).Code }, nil
}
