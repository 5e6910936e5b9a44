package api

import "time"

// State is where a session is in its life.
type State string

// The states of a session.
const (
	StateProvisioning  State = "provisioning"
	StateSetup         State = "setup"
	StateReady         State = "ready"
	StateRunning       State = "running"
	StateFrozen        State = "frozen" // processes are kept
	StateParked        State = "parked" // only files are kept
	StateSetupFailed   State = "setup_failed"
	StateLost          State = "lost" // the files are gone
	StateCleanupFailed State = "cleanup_failed"
	StateClosed        State = "closed" // expired; only its unapplied patch is kept
)

// Phase is one of a session's two doors.
type Phase string

// The phases.
const (
	PhaseSetup Phase = "setup"
	PhaseAgent Phase = "agent"
)

// Session describes a session. It holds no secret and no variable's value.
type Session struct {
	ID       string            `json:"id"`
	Name     string            `json:"name,omitempty"`
	Owner    string            `json:"owner"`
	Labels   map[string]string `json:"labels,omitempty"`
	State    State             `json:"state"`
	Reason   string            `json:"reason,omitempty" doc:"Why the session is in this state."`
	Profile  string            `json:"profile"`
	Provider string            `json:"provider"`
	Image    string            `json:"image"`
	Project  string            `json:"project,omitempty"`
	Workdir  string            `json:"workdir"`
	Commit   string            `json:"commit,omitempty" doc:"The commit that a cloned repository was pinned to."`
	Sandbox  string            `json:"sandbox,omitempty" doc:"The provider's name for the current sandbox."`
	Limits   Limits            `json:"limits"`
	Allow    []string          `json:"allow,omitempty" doc:"What the agent phase may reach."`
	Controls []Control         `json:"controls,omitempty"`
	Withheld []string          `json:"withheld,omitempty" doc:"Names of variables that setup had and the agent phase does not."`
	Changed  bool              `json:"changed" doc:"Whether the workspace held unapplied changes when it was last examined."`
	Pinned   bool              `json:"pinned,omitempty"`
	Timings  []Timing          `json:"timings,omitempty"`

	MissingCredentials []string     `json:"missing_credentials,omitempty" doc:"Credentials and model keys that the server lost in a restart, and that a client must supply again."`
	Tightened          []string     `json:"tightened,omitempty" doc:"How its profile has cut the session down since it was created."`
	Spend              []ModelUsage `json:"spend,omitempty" doc:"By model."`
	Budget             float64      `json:"budget,omitempty"`

	CreatedAt time.Time `json:"created_at"`
	UsedAt    time.Time `json:"used_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

// ControlName names a protection that a provider may offer.
type ControlName string

// The controls. Isolation stands for the floor, which is never absent.
const (
	ControlIsolation ControlName = "isolation"
	ControlCPU       ControlName = "cpu"
	ControlMemory    ControlName = "memory"
	ControlPids      ControlName = "pids"
	ControlDisk      ControlName = "disk"
)

// ControlState says how firmly a control holds.
type ControlState string

// The states of a control.
const (
	Enforced  ControlState = "enforced"
	Monitored ControlState = "monitored" // a breach is stopped within seconds
	Absent    ControlState = "absent"
)

// Control is one protection as a provider really applies it.
type Control struct {
	Name   ControlName  `json:"name"`
	State  ControlState `json:"state"`
	Detail string       `json:"detail,omitempty" doc:"The mechanism, or why there is none."`
	Fix    string       `json:"fix,omitempty" doc:"How to get an absent control."`
}

// Stage names a timed step of getting a sandbox ready. The names are a public
// interface: they appear in logs, metrics and the API.
type Stage string

// The stages.
const (
	StageSandboxStart      Stage = "sandbox_start" // modes: create, reconnect
	StageMounts            Stage = "mounts"
	StagePrepareWorkspace  Stage = "prepare_workspace"
	StageSetup             Stage = "setup" // modes: run, cache
	StageProbeCapabilities Stage = "probe_capabilities"
	StageAcquireTotal      Stage = "acquire_total"
)

// Timing is how long one stage took.
type Timing struct {
	Stage   Stage     `json:"stage"`
	Mode    string    `json:"mode,omitempty"`
	Started time.Time `json:"started"`
	Millis  float64   `json:"ms"`
}

// Usage is what a sandbox has consumed. What a provider cannot measure is zero.
type Usage struct {
	CPUSeconds  float64 `json:"cpu_seconds"`
	MemoryBytes int64   `json:"memory_bytes"`
	PeakBytes   int64   `json:"peak_memory_bytes"`
	DiskBytes   int64   `json:"disk_bytes"`
	Pids        int     `json:"pids"`
}
