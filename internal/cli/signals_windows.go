package cli

import (
	"os"
	"syscall"
)

// resizeSignal never arrives on Windows.
const resizeSignal = syscall.Signal(-1)

var extraSignals []os.Signal

func linuxSignal(signal syscall.Signal) int { return int(signal) }

func inForeground(*os.File) bool { return true }
