// Package console draws the web console's pages from the same services that the API calls.
// Package gate stands before it, and docs/console.md describes both.
package console

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/console/gate"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/service"
	"github.com/airlock-run/airlock/internal/session"
)

// writePatience is how long a browser may leave one write unread.
const writePatience = 30 * time.Second

// Host is what the console shares with the server's other routes.
type Host interface {
	// Enter counts a call against a user's limits. If the server leaves during a call that is long, it calls cancel.
	Enter(user string, long bool, cancel context.CancelCauseFunc) (leave func(), err error)
	// Status returns the HTTP status of a kind of error.
	Status(fault.Kind) int
	// Record hears how each call ended.
	Record(entry api.AuditEntry, audited bool, took time.Duration, err error)
}

// Console is the front door for browsers.
type Console struct {
	*service.Service
	Host Host
}

// route is a page or an action. If its path has {session}, that is first found among the caller's.
type route struct {
	id      string // the action in the audit log and the label in metrics, after "console-"
	pattern string // below gate.ViewsPath

	page   func(*call) (page, error)
	period time.Duration // between two drawings of the page; zero for one that is costly or never changes
	action func(*call) error
}

func routes() []route {
	const one = "/sessions/{session}"
	return []route{
		{id: "sessions", pattern: "GET /{$}", page: listPage, period: time.Second},
		{id: "form", pattern: "GET /new", page: formPage},
		{id: "usage", pattern: "GET /usage", page: usagePage},
		{id: "turns", pattern: "GET /turns", page: turnsPage, period: time.Second},
		{id: "turn", pattern: "GET /turns/{turn}", page: turnPage, period: time.Second},
		{id: "session", pattern: "GET " + one, page: overviewPage, period: 250 * time.Millisecond},
		{id: "changes", pattern: "GET " + one + "/changes", page: changesPage},
		{id: "network", pattern: "GET " + one + "/network", page: networkPage, period: time.Second},
		{id: "session-turns", pattern: "GET " + one + "/turns", page: turnsPage, period: time.Second},
		{id: "events", pattern: "GET " + one + "/events", page: eventsPage, period: time.Second},
		{id: "unknown", pattern: "GET /", page: func(*call) (page, error) { return page{}, fault.New(fault.NotFound, "there is no such page") }},

		{id: "read-patch", pattern: "GET " + one + "/download/patch", action: downloadPatch},
		{id: "read-output", pattern: "GET " + one + "/download/output", action: downloadOutput},
		{id: "create-session", pattern: "POST /new", action: create},
		{id: "park-session", pattern: "POST " + one + "/park", action: func(c *call) error { return c.session.Park(c.ctx) }},
		{id: "pin-session", pattern: "POST " + one + "/pin", action: func(c *call) error { return c.session.Pin(c.ctx, c.param("pinned") == "true") }},
		{id: "remove-session", pattern: "POST " + one + "/remove", action: remove},
	}
}

// Public returns a handler that serves the console to the holders of tokens, and passes other requests to next.
func (d *Console) Public(tokens gate.Tokens, next http.Handler) http.Handler {
	return (&gate.Gate{Tokens: tokens, Views: d.views(false), SigningIn: d.recordSignIn}).Before(next)
}

func (d *Console) recordSignIn(r *http.Request, token api.Token) error {
	leave, err := d.Host.Enter(token.User, false, nil)
	if err == nil {
		defer leave()
	}
	d.Host.Record(entryOf("sign-in", r, token), true, 0, err)
	return err
}

// Private returns a handler that serves the views to the operator, for gate.Local. It is only for the private socket.
func (d *Console) Private(next http.Handler) http.Handler {
	views := d.views(true)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, gate.ViewsPath+"/") {
			views.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

func (d *Console) views(private bool) http.Handler {
	mux := http.NewServeMux()
	for _, r := range routes() {
		mux.HandleFunc(r.pattern, func(w http.ResponseWriter, request *http.Request) {
			token, caller := api.Token{User: plan.Operator.User}, plan.Operator
			if !private {
				token = gate.Visitor(request.Context())
				caller = plan.Caller{User: token.User, Admin: token.Admin}
			}
			c := &call{Console: d, caller: caller, request: request, writer: w, entry: entryOf(r.id, request, token)}
			c.serve(r)
		})
	}
	return http.StripPrefix(gate.ViewsPath, mux)
}

func entryOf(action string, r *http.Request, token api.Token) api.AuditEntry {
	address, _, _ := net.SplitHostPort(r.RemoteAddr)
	return api.AuditEntry{Action: "console-" + action, User: token.User, Token: token.ID, Address: address}
}

// call is one request by a known caller.
type call struct {
	*Console
	ctx     context.Context // ends when the browser leaves, its sign-in or token ends, or the server drains
	caller  plan.Caller
	session *session.Session // set if the route has {session}
	request *http.Request
	entry   api.AuditEntry
	kept    kept

	writer      http.ResponseWriter
	answered    bool
	downloading bool
}

func (c *call) serve(r route) {
	ctx, cancel := context.WithCancelCause(c.request.Context())
	defer cancel(nil)
	c.ctx = ctx
	started := time.Now()
	leave, err := c.Host.Enter(c.caller.User, r.page != nil, cancel)
	if err == nil {
		defer leave()
		if r.page != nil {
			c.watch(r)
			return
		}
		if err = c.findSession(); err == nil {
			err = r.action(c)
		}
	}
	c.Host.Record(c.entry, c.Config.Shared && r.action != nil, time.Since(started), err)
	switch {
	case err == nil:
	case c.answered && c.downloading:
		panic(http.ErrAbortHandler) // so that the file cannot pass for a whole one
	case c.answered:
		_ = c.send(message{Error: api.ErrorOf(err)})
	default:
		gate.Refuse(c.writer, c.Host.Status(fault.KindOf(err)), err)
	}
}

func (c *call) findSession() (err error) {
	if c.entry.Session = c.request.PathValue("session"); c.entry.Session != "" {
		if c.session, err = c.Sessions.Get(c.caller, c.entry.Session); err == nil {
			c.entry.Session = c.session.ID()
		}
	}
	return err
}

func (c *call) param(name string) string { return c.request.FormValue(name) }

// Write adds to the answer, for as long as the call lasts.
func (c *call) Write(data []byte) (int, error) {
	if err := context.Cause(c.ctx); err != nil {
		return 0, err
	}
	c.answered = true
	control := http.NewResponseController(c.writer)
	_ = control.SetWriteDeadline(time.Now().Add(writePatience))
	defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
	n, err := c.writer.Write(data)
	return n, cmp.Or(err, control.Flush())
}

// message is one line of an answer to the script.
type message struct {
	HTML     string     `json:"html,omitempty"`
	Title    string     `json:"title,omitempty"`
	Status   string     `json:"status,omitempty"`
	Location string     `json:"location,omitempty"`
	Error    *api.Error `json:"error,omitempty"`
}

func (c *call) send(m message) error {
	c.writer.Header().Set("Content-Type", api.LinesContentType)
	c.writer.Header().Set("X-Accel-Buffering", "no")
	encoder := json.NewEncoder(c)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(m)
}

// download makes the answer a file to save.
func (c *call) download(write func(io.Writer) error) error {
	c.downloading = true
	c.writer.Header().Set("Content-Type", "application/octet-stream")
	out := bufio.NewWriterSize(c, 64<<10)
	if err := write(out); err != nil {
		return err
	}
	return out.Flush()
}
