// Package provider is the contract between Airlock and the places where
// sandboxes run. A provider manages volumes and sandboxes, separately, and opens
// a byte stream to the guest; everything else is written once, over that stream.
//
// The contract assumes no disk shared with the server and no second uid. Package
// providertest checks a back end against it.
package provider

import (
	"context"
	"net"
	"time"

	"github.com/airlock-run/airlock/api"
)

// Provider runs the sandboxes of one installation. Methods are safe for
// concurrent use, but callers do not overlap calls that change one resource.
//
// Callers choose every name, and a provider keeps no state that a restart would
// lose. A missing resource is a fault.NotFound, except to the Remove methods,
// which succeed so that cleanup can be repeated after a crash.
type Provider interface {
	// Capabilities fails, with the fix, if the provider cannot give the floor of isolation.
	// It is cheap after its first success.
	Capabilities(ctx context.Context) (Capabilities, error)

	// ResolveImage makes an image ready for Create, fetching it if need be. It is
	// cheap when the image is ready. status, which may be nil, takes progress lines.
	ResolveImage(ctx context.Context, ref string, status func(string)) (Image, error)

	// CreateVolume makes durable storage with an empty workspace and home. It need
	// outlive a crash of the host only once a Create over it has returned.
	CreateVolume(ctx context.Context, spec VolumeSpec) error
	// RemoveVolume deletes a volume that no sandbox uses. The space may come back later.
	RemoveVolume(ctx context.Context, name string) error

	// Create starts a new sandbox and returns a stream to its guest. It replaces a
	// sandbox of the same name, and leaves nothing behind when it fails. A missing
	// volume is a fault.NotFound: it is never made anew.
	Create(ctx context.Context, spec Spec) (net.Conn, error)
	// Connect returns a new stream to the guest of a sandbox that Create made
	// from the same spec, starting the sandbox if it is stopped.
	Connect(ctx context.Context, spec Spec) (net.Conn, error)
	// Stop returns once no process of the sandbox is left.
	Stop(ctx context.Context, name string) error
	// Remove stops a sandbox and deletes it, however little of it was built. Its volume stays.
	Remove(ctx context.Context, name string) error
	// Inspect reports on a sandbox. It takes well under a millisecond where it can.
	Inspect(ctx context.Context, name string) (Status, error)

	// List returns this installation's resources, half-created ones included, and no others.
	List(ctx context.Context) ([]Resource, error)
	// Close releases the provider's own connections and goroutines. Sandboxes keep running.
	Close() error
}

// Freezer is a Provider that can suspend a sandbox with its processes in memory.
// Stop and Remove work on a frozen sandbox.
type Freezer interface {
	Freeze(ctx context.Context, name string) error
	Thaw(ctx context.Context, name string) error
}

// Committer is a Provider that can keep what a sandbox wrote to its root
// filesystem, as a read-only layer for later sandboxes.
type Committer interface {
	// Commit turns the root changes of a stopped sandbox, which had Spec.Commit,
	// into a layer. The sandbox is then fit only for Remove.
	Commit(ctx context.Context, sandbox, layer string, labels Labels) error
	RemoveLayer(ctx context.Context, layer string) error
}

// Capabilities is what a provider offers on this host. Callers branch on these,
// never on a provider's name.
type Capabilities struct {
	Controls     []api.Control
	DefaultImage string

	Freeze        bool // Freezer works
	RootLayer     bool // Committer works
	HostMounts    bool // Spec.Mounts works
	AnyPortEgress bool // the guest is handed connections to any address and port, not only to Spec.Ports
	ReuseVolumes  bool // a volume is cheap to keep, and may serve another session of its owner
	QuickStart    bool // a sandbox starts in milliseconds, so one may be started for a small chore
}

// Image is a root filesystem that a provider is ready to start.
type Image struct {
	ID   string   `json:"id"` // pins the content; only its provider reads it
	Env  []string `json:"env,omitempty"`
	Host bool     `json:"host,omitempty"` // made of the server's own system directories
	// Version tells apart the states of an image that changes under one ID, so that no setup is reused across them.
	Version string `json:"version,omitempty"`
	// NoRoot says why Spec.Root cannot work with this image here, and the fix. It is empty if it can.
	NoRoot string `json:"no_root,omitempty"`
}

// Labels index a resource for discovery. They hold no user data.
type Labels struct {
	Session string    `json:"session,omitempty"` // empty on what can outlive a session: volumes and layers
	Phase   api.Phase `json:"phase,omitempty"`
	Created time.Time `json:"created"`
}

// VolumeSpec describes a volume.
type VolumeSpec struct {
	Name   string
	Labels Labels
	Size   api.Size
	// For is the sandbox that will most likely come first, without its Verifier. It is
	// a hint, for a provider whose ready sandboxes come with volumes of their own.
	For Spec
}

// Spec describes a sandbox. It holds no secret and no user's variable: those
// travel over the guest connection.
type Spec struct {
	Name   string `json:"name"`
	Labels Labels `json:"labels"`

	Image  Image  `json:"image"`
	Layer  string `json:"layer,omitempty"`  // a committed layer to put over the image
	Commit bool   `json:"commit,omitempty"` // Committer.Commit will follow

	Volume  string   `json:"volume"`
	Workdir string   `json:"workdir"`          // where the volume's workspace appears
	Seed    bool     `json:"seed,omitempty"`   // a workspace that has never held anything starts as a copy of the image's Workdir
	Mounts  []string `json:"mounts,omitempty"` // host paths, read-only at the same place

	Limits api.Limits `json:"limits"`
	Root   bool       `json:"root,omitempty"`  // commands may ask for root in a user namespace
	Ports  []uint16   `json:"ports,omitempty"` // TCP ports that the egress policy names

	// LightRoot lets a provider keep root from changing the host's own system files, where allowing that is slow.
	LightRoot bool `json:"light_root,omitempty"`

	// Verifier is the hash by which the guest knows its server. See wire.Verifier.
	Verifier string `json:"verifier"`
}

// RunState says whether a sandbox has processes.
type RunState string

// The states of a sandbox.
const (
	Running RunState = "running"
	Frozen  RunState = "frozen"
	Stopped RunState = "stopped"
)

// Status is a sandbox as its provider sees it.
type Status struct {
	State  RunState
	Reason string // in plain words, why it stopped, if the provider knows
	Usage  api.Usage
}

// Kind is the kind of a resource.
type Kind string

// The kinds of resource.
const (
	KindSandbox Kind = "sandbox"
	KindVolume  Kind = "volume"
	KindLayer   Kind = "layer"
)

// Resource is something that a provider holds for this installation.
type Resource struct {
	Kind   Kind
	Name   string
	Labels Labels
	State  RunState // of a sandbox
}

// NamePrefix starts the name of every resource of an installation. Names are
// valid DNS labels.
func NamePrefix(installation string) string { return "airlock-" + installation + "-" }
