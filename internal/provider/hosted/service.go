package hosted

import (
	"context"
	"math"
	"net/http"
	"time"

	"github.com/airlock-run/airlock/api"
)

// Service is the API of a vendor of machines. It reports a missing machine as a fault.NotFound,
// and a call that the machine's state does not allow as a fault.Conflict.
type Service interface {
	Describe() Description

	// Create orders a machine with no network, no public ports and no variables, which
	// stops, and is not deleted, when its lease runs out. It need not be running yet.
	// An id that comes with an error is of a machine for the caller to delete.
	Create(ctx context.Context, order Order) (id string, _ error)
	Get(ctx context.Context, id string) (Machine, error)
	// List returns the machines that have a label. It may lag behind Get, and leaves out Flaw and Unready.
	List(ctx context.Context, label, value string) ([]Machine, error)

	// Start, Stop and Delete only begin the change. Stop keeps the disk and no memory.
	Start(ctx context.Context, id string, lease time.Duration) error
	Stop(ctx context.Context, id string) error
	Delete(ctx context.Context, id string) error
	// Renew starts a running machine's lease again.
	Renew(ctx context.Context, id string, lease time.Duration) error

	// Open gives access to a running machine.
	Open(ctx context.Context, id string, lease time.Duration) (Access, error)
}

// Description is what differs between services.
type Description struct {
	Name         string // as the vendor spells it
	ImageWord    string // what it calls an image
	DefaultImage string
	Isolation    string
	// Size says what decides a machine's CPUs and memory, and SizeFix how to get others.
	// They are empty for a service that keeps a machine within its order's Limits.
	Size, SizeFix string
	// OwnPath says that an image sets its own PATH, which Access.Run then gives a script as $1.
	OwnPath bool
}

// Order asks for a machine.
type Order struct {
	Name   string // unique
	Image  string
	Labels map[string]string
	Lease  time.Duration
	Limits api.Limits // its CPUs and memory; zero leaves them to the service
}

// LeaseSeconds returns as much of a lease as any plan of a service allows.
func LeaseSeconds(lease time.Duration) int { return int(math.Ceil(min(lease, time.Hour).Seconds())) }

// State is a service's state of a machine, reduced to what matters here.
type State string

// The states.
const (
	Running  State = "running"
	Stopped  State = "stopped"
	Changing State = "changing" // it will reach another state by itself
	Gone     State = "gone"     // deleted, failed for good, or in a state that we do not know
)

// Machine is what a service calls a sandbox.
type Machine struct {
	ID     string
	Labels map[string]string
	State  State
	Reason string // why it is Gone, if the service says
	Flaw   string // how it differs from what Create promises, if it does
	// Unready says that it runs, but that the service has yet to turn its network off.
	Unready bool
}

// Access is the service's authenticated way into one machine.
type Access interface {
	Upload(ctx context.Context, path string, content []byte) error
	// Run runs a script for sh, as root.
	Run(ctx context.Context, script string) (Result, error)
	// Port returns the URL and the headers that lead to a port.
	Port(ctx context.Context, port int) (string, http.Header, error)
}

// Result is how a script ended.
type Result struct {
	Code   int
	Output string // both streams
}
