// Package boot turns a process that was born in new namespaces into a sandbox:
// it builds the filesystem, gives up its privileges and becomes the guest.
//
// The native provider decides everything and describes it in a Spec.
package boot

// Command is the argument by which airlock-guest enters Main.
const Command = "boot"

// The descriptors that a booting guest inherits.
const (
	ControlFD  = 3 + iota // a stream socket: a Spec comes in, a Report goes out
	ListenerFD            // where servers connect
	ProgramFD             // the guest's own executable
)

// Environment is all that a booting guest is given. With one processor the
// runtime starts few threads, each of which must be made to drop its capabilities.
var Environment = []string{"GOMAXPROCS=1"}

// MaxTrees is how many descriptors the kernel passes in one message.
const MaxTrees = 253

// Spec describes a sandbox. Mounts refer to trees by their index.
type Spec struct {
	Hostname string
	Trees    []Tree
	Overlays []Overlay // the first is the root
	Binds    []Bind
	Cgroups  []Bind // targets are relative to /sys/fs/cgroup
	Masks    []string
	Layer    int // the tree that holds every upper and work directory
	ShmBytes int64

	Root    bool   // the guest is uid 0 and keeps the file capabilities
	Seccomp []byte // a BPF program
	Probe   bool   // report, then exit

	Verifier string
}

// Tree is a file or directory of the host. A server that is root opens every
// tree itself and sends the descriptors, since the sandbox could not reach them.
type Tree struct {
	Path     string
	ReadOnly bool
}

// Overlay is a stack of directories.
type Overlay struct {
	Target   string
	Lower    []Place // topmost first
	Upper    string  // inside Spec.Layer; empty for a read-only stack
	Work     string
	Volatile bool // never sync the upper directory
}

// Place is a directory inside a tree.
type Place struct {
	Tree int
	Dir  string
}

// Bind shows a tree in the sandbox.
type Bind struct {
	Tree   int
	Target string
	Seed   bool // first fill the tree with what the image has at Target
}

// Report is the outcome of a boot.
type Report struct {
	Step    Step   // that failed, if any
	Error   string // why
	Errno   int
	AnyPort bool // in a probe: connections to any address and port reach the guest
}

// Step names a part of the boot whose failures have a common fix.
type Step string

// The steps.
const (
	StepNamespace Step = "use the user namespace"
	StepProc      Step = "mount /proc"
	StepOverlay   Step = "mount the root filesystem"
	StepMounts    Step = "mount the sandbox's directories"
	StepNetwork   Step = "set up loopback"
	StepConfine   Step = "drop privileges"
)
