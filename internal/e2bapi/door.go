// Package e2bapi answers the E2B SDKs. A sandbox of theirs is a session with a term;
// its commands, files and code are the session's. docs/e2b.md says where the two differ.
//
// One port serves what E2B spreads over many hosts: the control plane, and for each
// sandbox its daemon, its code interpreter and its users' own ports.
package e2bapi

import (
	"context"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/auth"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/service"
)

// The ports at which the SDKs expect a sandbox's own services.
const (
	daemonPort      = 49983
	interpreterPort = 49999
)

// Host is what the door shares with the server's other routes.
type Host interface {
	// Enter counts a call against a user's limits. If the server leaves during a call that is long, it calls cancel.
	Enter(user string, long bool, cancel context.CancelCauseFunc) (leave func(), err error)
	// Status returns the HTTP status of a kind of error.
	Status(fault.Kind) int
	// Record hears how each call ended. The entry has no user if the caller stayed unknown.
	Record(entry api.AuditEntry, audited bool, took time.Duration, err error)
}

// Door is the front door. It keeps no state but what it leaves with each session.
type Door struct {
	*service.Service
	tokens *auth.Tokens
	host   Host
	opened time.Time // stands for when the profiles were made

	control, daemon, interpreter *http.ServeMux
}

// proof is what a route wants of its caller.
type proof int

const (
	apiKey       proof = iota // a token of the server's
	accessToken               // the sandbox's own
	signedURL                 // or the access token
	trafficToken              // or the access token
	portAccess                // the traffic token, unless the sandbox is public
)

// route is one operation. Every route names a proof, and one with {sandbox} finds that among the caller's.
type route struct {
	id      string // the action in the audit log and the label in metrics, after "e2b-"
	pattern string
	proof   proof
	style   style
	audited bool
	long    bool // it may stay open for as long as its caller likes
	handler func(*call) error
}

// New returns the door to an installation.
func New(installation *service.Service, tokens *auth.Tokens, host Host) *Door {
	d := &Door{Service: installation, tokens: tokens, host: host, opened: time.Now()}
	d.control, d.daemon, d.interpreter = d.mux(controlRoutes()), d.mux(daemonRoutes()), d.mux(interpreterRoutes())
	return d
}

func (d *Door) mux(routes []route) *http.ServeMux {
	mux := http.NewServeMux()
	for _, r := range routes {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) {
			if r.proof != apiKey {
				allowOrigin(w, request)
			}
			d.serve(r, w, request)
		})
	}
	return mux
}

func daemonRoutes() []route {
	return append(append(processRoutes(), filesystemRoutes()...),
		route{id: "health", pattern: "GET /health", proof: accessToken, handler: health},
		route{id: "download", pattern: "GET /files", proof: signedURL, audited: true, handler: download},
		route{id: "upload", pattern: "POST /files", proof: signedURL, audited: true, handler: upload},
		route{id: "unknown", pattern: "/", proof: accessToken, style: unary, handler: refuse("this call of the sandbox's daemon", "see docs/e2b.md")},
	)
}

func refuse(what, instead string) func(*call) error {
	return func(*call) error { return unsupported(what, instead) }
}

func unsupported(what, instead string) error {
	return fault.New(fault.Unsupported, "Airlock does not offer %s", what).Fix("%s", instead)
}

// Before returns a handler that answers the SDKs' requests and passes all others to next.
func (d *Door) Before(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch id, port := d.target(r); {
		case r.Method == http.MethodOptions && d.isSandboxAPI(r, id, port):
			answerPreflight(w, r)
		case id == "" && r.URL.Path == "/files", id != "" && port == daemonPort:
			d.daemon.ServeHTTP(w, r)
		case id != "" && port == interpreterPort:
			r.URL.Path = path.Clean(r.URL.Path) // a sandbox URL that ends in a slash gives two
			d.interpreter.ServeHTTP(w, r)
		case id != "":
			d.serve(route{id: "port", proof: portAccess, long: true, handler: forward}, w, r)
		default:
			if _, pattern := d.control.Handler(r); pattern != "" {
				d.control.ServeHTTP(w, r)
			} else {
				next.ServeHTTP(w, r)
			}
		}
	})
}

// target returns the sandbox and the port that a request names: by its host, or else by its headers. A bad port is 0.
func (d *Door) target(r *http.Request) (id string, port uint16) {
	const idLength = 12
	label, domain, _ := strings.Cut(strings.ToLower(r.Host), ".")
	portText, id, _ := strings.Cut(label, "-")
	number, err := strconv.ParseUint(portText, 10, 16)
	wanted := withoutPort(strings.ToLower(d.Config.E2B.Domain))
	if err == nil && len(id) == idLength && !strings.Contains(id, "-") && domain != "" && (wanted == "" || wanted == withoutPort(domain)) {
		return id, uint16(number)
	}
	if number, err = strconv.ParseUint(r.Header.Get("E2b-Sandbox-Port"), 10, 16); err != nil {
		number = 0
	}
	return r.Header.Get("E2b-Sandbox-Id"), uint16(number)
}

func withoutPort(host string) string {
	name, _, _ := strings.Cut(host, ":")
	return name
}
