package wire

// The methods that carry a sandbox's traffic. The server calls EgressEnable, and the guest the others.
const (
	// EgressEnable makes the caller the way out for the sandbox's traffic. It may be repeated.
	EgressEnable Method[EgressConfig, EgressSetup] = "egress.enable"
	// EgressLookup asks whether a name may be reached. It fails if not.
	EgressLookup Method[EgressName, EgressPorts] = "egress.lookup"
	// EgressConnect opens a stream that stands for a TCP connection.
	EgressConnect Method[EgressTarget, None] = "egress.connect"
)

// EgressConfig says how the guest is to catch connections.
type EgressConfig struct {
	AnyPort  bool     `json:"any_port,omitempty"` // the provider redirects connections, where the kernel can
	Loopback []uint16 `json:"loopback,omitempty"` // ports of the sandbox's 127.0.0.1 that lead to the server's
	Trust    []byte   `json:"trust,omitempty"`    // PEM certificates to trust beside the image's
}

// EgressSetup is what commands need to know. Each field is empty if they need none.
type EgressSetup struct {
	Proxy     string `json:"proxy,omitempty"`      // the address of an HTTP proxy
	Bundle    string `json:"bundle,omitempty"`     // the path of a file of trusted certificates
	JavaStore string `json:"java_store,omitempty"` // the same, as Java reads them
}

// EgressName is a name as the workload spelled it.
type EgressName struct {
	Name string `json:"name"`
}

// EgressPorts lists the ports of a name that are worth listening on.
type EgressPorts struct {
	Ports []uint16 `json:"ports,omitempty"`
}

// EgressTarget is where the workload wants to go.
type EgressTarget struct {
	Host  string `json:"host,omitempty"`
	Port  uint16 `json:"port,omitempty"`
	Proxy bool   `json:"proxy,omitempty"` // the workload will say where, as it would to an HTTP proxy
}
