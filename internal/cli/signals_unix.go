//go:build unix

package cli

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

const resizeSignal = syscall.SIGWINCH

// extraSignals are of interest only while a command runs in the foreground.
var extraSignals = []os.Signal{syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, resizeSignal}

// linuxSignal returns a signal's number in a sandbox, where macOS's differs.
func linuxSignal(signal syscall.Signal) int { return linuxSignals[unix.SignalName(signal)] }

// inForeground reports whether reading the terminal would not stop this process.
func inForeground(terminal *os.File) bool {
	group, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err != nil || group == syscall.Getpgrp()
}
