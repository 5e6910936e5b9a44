// Package machine is the guest's life on a machine of a hosted service, which has
// its own init and is reached only through the service's HTTP proxy.
//
// The guest is root there, so that the workload cannot kill it, and offers root to nobody.
package machine

// Command is the argument by which airlock-guest enters Main.
const Command = "machine"

// The steps, each the argument after Command.
const (
	Start = "start" // VERIFIER SECCOMP: leave a guest serving in the background; SECCOMP is a BPF program in base64
	Probe = "probe" // print Serving if a guest is
	serve = "serve" // what Start runs
)

// What the guest and the provider agree on.
const (
	Dir     = "/.airlock-machine"
	Program = Dir + "/airlock-guest"
	Port    = 7422 // takes WebSockets
	Serving = "serving"
)
