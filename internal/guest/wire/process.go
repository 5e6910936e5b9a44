package wire

import (
	"time"

	"github.com/airlock-run/airlock/api"
)

// The methods that set a guest up and run commands in it.
const (
	Configure Method[Settings, Info] = "configure"

	Start  Method[api.Command, api.Process] = "process.start"
	Run    Method[api.Command, api.Process] = "process.run"    // then frames from the guest
	Attach Method[Attachment, api.Process]  = "process.attach" // then frames from the guest
	Input  Method[Feed, None]               = "process.input"  // then an upload

	Signal    Method[Signalling, None]        = "process.signal"
	Resize    Method[Resizing, None]          = "process.resize"
	Cancel    Method[string, None]            = "process.cancel"
	Wait      Method[string, api.Exit]        = "process.wait"
	Listening Method[string, bool]            = "process.listening"
	Processes Method[None, List[api.Process]] = "process.list"
	KillAll   Method[None, None]              = "process.kill_all"

	Dial Method[uint16, None] = "port.dial" // then the connection's bytes, both ways
)

// SudoPath is where a sandbox that has root shows the guest's program, which then acts as sudo.
const SudoPath = "/usr/local/bin/sudo"

// Settings is what a guest needs to know of its session.
type Settings struct {
	Workdir string     `json:"workdir,omitempty"`
	Limits  api.Limits `json:"limits"`
	// MonitorDisk makes the guest hold the workload to Limits.Disk.
	MonitorDisk bool `json:"monitor_disk,omitempty"`
	// DiskDirs replaces the directories that count, which are by default the
	// workdir, the home directory, /tmp and /var/tmp.
	DiskDirs []string `json:"disk_dirs,omitempty"`
	// Sudo lets the workload become root through SudoPath, if the guest is root.
	Sudo bool `json:"sudo,omitempty"`
	// Grace is how long the guest lives with no server connected. Zero leaves it as it is.
	Grace time.Duration `json:"grace,omitempty"`
	// Lifetime, unless it is zero, ends the guest that long from now, server or no server. Nothing extends it.
	Lifetime time.Duration `json:"lifetime,omitempty"`
}

// Info is the state in which a server finds a guest.
type Info struct {
	Running    int       `json:"running"`              // commands whose main process has not ended
	Configured bool      `json:"configured,omitempty"` // before this call: the guest has not restarted since
	Root       bool      `json:"root,omitempty"`       // Command.Root works
	Now        time.Time `json:"now"`                  // by the guest's clock
}

// Attachment asks for a command's output from an offset on.
type Attachment struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset,omitempty"`
	Follow bool   `json:"follow,omitempty"`
	Peek   bool   `json:"peek,omitempty"` // the output does not count as read, and so is kept as long as before
}

// Feed announces bytes for a command's standard input.
type Feed struct {
	ID    string `json:"id"`
	Close bool   `json:"close,omitempty"`
}

// Signalling names a command and a Linux signal.
type Signalling struct {
	ID     string `json:"id"`
	Signal int    `json:"signal"`
}

// Resizing names a command and its terminal's new size.
type Resizing struct {
	ID   string           `json:"id"`
	Size api.TerminalSize `json:"size"`
}
