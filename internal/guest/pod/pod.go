// Package pod is the guest's life in a Kubernetes pod before it has a session:
// the init containers' work, and the lobby.
//
// A pod's spec cannot change, and a warm pod is made before anyone knows whose it
// will be. So its guest starts without a verifier and waits in the lobby, where it
// runs nothing and answers the first peer on a socket that only the pod can reach.
// It leaves the lobby once, and a pod is never restarted.
package pod

import (
	"encoding/json"
	"io"
)

// Command is the argument by which airlock-guest enters Main.
const Command = "pod"

// The steps, each the argument after Command.
const (
	Install = "install" // NAME=BASE64...: copy the guest and these files of /etc into ScratchDir
	Seed    = "seed"    // [DIR]: make the volume's directories, the workspace as a copy of DIR
	Wait    = "wait"    // be in the lobby, then serve
	Canary  = "canary"  // be in the lobby, and accept connections on CanaryPort
	Halt    = "halt"    // end the guest; only the container runtime may
)

// The places on which the guest and the provider agree.
const (
	Address    = "unix:@airlock-guest"
	CanaryPort = 7421

	ScratchDir = "/.airlock-scratch" // lasts as long as the pod
	GuestPart  = "guest"             // of ScratchDir: the program, and the files for /etc
	Program    = "airlock-guest"

	VolumeDir     = "/.airlock-volume"
	WorkspacePart = "workspace"
	HomePart      = "home"
)

// TempParts are the parts of ScratchDir that everyone may write to, with their places in a sandbox.
var TempParts = [][2]string{{"tmp", "/tmp"}, {"var-tmp", "/var/tmp"}, {"run", "/run"}}

const (
	// MaxEtcFile keeps an image's own passwd and the like within the size of an argument.
	MaxEtcFile = 64 << 10
	maxMessage = 4 << 20
)

// Request asks one thing of a guest in the lobby.
type Request struct {
	Reach    []string `json:"reach,omitempty"`    // try these addresses, each as IP:PORT
	Describe bool     `json:"describe,omitempty"` // the image
	Verifier string   `json:"verifier,omitempty"` // leave the lobby; the handshake follows the reply
}

// Reply answers a Request.
type Reply struct {
	Error   string `json:"error,omitempty"`
	Reached bool   `json:"reached,omitempty"` // any of the addresses

	Env   []string          `json:"env,omitempty"`
	Etc   map[string]string `json:"etc,omitempty"`
	Shell string            `json:"shell,omitempty"`
}

// Ask is the server's side of one exchange.
func Ask(conn io.ReadWriter, request Request) (Reply, error) {
	if err := send(conn, request); err != nil {
		return Reply{}, err
	}
	return receive[Reply](conn)
}

// Messages are bare JSON objects. The peers take turns, so neither can read past the end of one.
func send[T Request | Reply](w io.Writer, message T) error {
	encoded, err := json.Marshal(message)
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

func receive[T Request | Reply](r io.Reader) (message T, err error) {
	err = json.NewDecoder(io.LimitReader(r, maxMessage)).Decode(&message)
	return message, err
}
