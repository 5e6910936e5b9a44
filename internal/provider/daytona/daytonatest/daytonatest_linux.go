// Package daytonatest is a stand-in for Daytona on loopback. Its sandboxes are real:
// each is a session of an Airlock server, whose user has sudo as Daytona's does.
//
// It follows the API that the npm package @daytona/sdk describes, and a test drives it with that package.
package daytonatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

// Key is the only API key that the stand-in accepts.
const Key = "dtn_stand-in"

// Path is the PATH that the stand-in's snapshot sets.
const Path = "/opt/snapshot/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

const (
	snapshot = "daytona-medium"
	pageSize = 2 // so that every client must follow cursors
)

// Sandbox is a sandbox as the API shows it.
type Sandbox struct {
	ID                 string            `json:"id"`
	Name               string            `json:"name"`
	Snapshot           string            `json:"snapshot"`
	Env                map[string]string `json:"env"`
	Labels             map[string]string `json:"labels"`
	Public             bool              `json:"public"`
	NetworkBlockAll    bool              `json:"networkBlockAll"`
	AutoStopInterval   int               `json:"autoStopInterval"`
	AutoDeleteInterval int               `json:"autoDeleteInterval"`
	AutoDestroyAt      string            `json:"autoDestroyAt,omitempty"`
	State              string            `json:"state"`
	DesiredState       string            `json:"desiredState"`
	ErrorReason        string            `json:"errorReason,omitempty"`
	ToolboxProxyURL    string            `json:"toolboxProxyUrl"`

	session, previewToken string
}

// Hooks make the stand-in misbehave. Each may be nil.
type Hooks struct {
	// Created may change a sandbox before anyone sees it.
	Created func(*Sandbox)
	// Around stands before every call, and may pass it on.
	Around func(w http.ResponseWriter, r *http.Request, next http.Handler)
}

// Server is a running stand-in.
type Server struct {
	URL string // of the API

	origin  string
	backend *client.Client
	maker   hosted.Client // the E2B endpoint, whose sessions have a root that starts far faster than a profile's
	runners sync.WaitGroup

	mu        sync.Mutex
	hooks     Hooks
	sandboxes map[string]*Sandbox
}

// Start starts a stand-in, which ends with the test.
func Start(t testing.TB) *Server {
	t.Helper()
	airlock := e2e.New(t).Serve()
	token := airlock.Token("daytona")
	s := &Server{backend: airlock.Client(token), sandboxes: map[string]*Sandbox{}}
	s.maker = hosted.Client{Service: "Airlock", URL: airlock.URL, Header: http.Header{"X-Api-Key": {token}}, Key: token}
	mux := http.NewServeMux()
	const one = "/api/sandbox/{sandbox}"
	for pattern, handler := range map[string]func(*http.Request, *Sandbox) (int, any){
		"POST /api/sandbox":              s.create,
		"GET /api/sandbox":               s.list,
		"GET " + one:                     func(_ *http.Request, box *Sandbox) (int, any) { return http.StatusOK, box },
		"POST " + one + "/last-activity": func(*http.Request, *Sandbox) (int, any) { return http.StatusCreated, nil },
		"POST " + one + "/start":         s.transition("started", s.wake, "stopped", "archived"),
		"POST " + one + "/stop":          s.transition("stopped", s.backend.Park, "started"),
		"DELETE " + one:                  s.transition("destroyed", s.remove, "started", "stopped", "archived", "error"),
		"GET " + one + "/ports/{port}/preview-url": func(r *http.Request, box *Sandbox) (int, any) {
			return http.StatusOK, map[string]string{"sandboxId": box.ID, "token": box.previewToken, "url": s.origin + "/preview/" + box.ID + "/" + r.PathValue("port")}
		},
	} {
		mux.HandleFunc(pattern, s.control(handler))
	}
	mux.HandleFunc("POST /toolbox/{sandbox}/process/execute", s.inside(hasKey, s.execute))
	mux.HandleFunc("POST /toolbox/{sandbox}/files/upload-v2", s.inside(hasKey, s.upload))
	mux.HandleFunc("/preview/{sandbox}/{port}", s.inside(hasPreviewToken, s.preview))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		around := s.hooks.Around
		s.mu.Unlock()
		if around != nil {
			around(w, r, mux)
		} else {
			mux.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() {
		server.Close()
		s.runners.Wait()
	})
	s.origin, s.URL = server.URL, server.URL+"/api"
	return s
}

// Hook replaces the hooks.
func (s *Server) Hook(hooks Hooks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hooks = hooks
}

// Each lets a test read or change every sandbox that has not been deleted.
func (s *Server) Each(visit func(*Sandbox)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, box := range s.sandboxes {
		if box.DesiredState != "destroyed" {
			visit(box)
		}
	}
}

func failure(status int, format string, args ...any) (int, any) {
	return status, map[string]any{"statusCode": status, "error": http.StatusText(status), "message": fmt.Sprintf(format, args...)}
}

func reply(w http.ResponseWriter) func(int, any) {
	return func(status int, body any) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body)
	}
}

func hasKey(r *http.Request, _ Sandbox) bool { return r.Header.Get("Authorization") == "Bearer "+Key }

// find needs s.mu.
func (s *Server) find(idOrName string) *Sandbox {
	for _, box := range s.sandboxes {
		if box.ID == idOrName || box.Name == idOrName {
			return box
		}
	}
	return nil
}

// control runs a handler under s.mu.
func (s *Server) control(handler func(*http.Request, *Sandbox) (int, any)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch name := r.PathValue("sandbox"); {
		case !hasKey(r, Sandbox{}):
			reply(w)(failure(http.StatusUnauthorized, "Invalid API key"))
		case name != "" && s.find(name) == nil:
			reply(w)(failure(http.StatusNotFound, "Sandbox with ID or name %s not found", name))
		default:
			reply(w)(handler(r, s.find(name)))
		}
	}
}

func (s *Server) create(r *http.Request, _ *Sandbox) (int, any) {
	box := &Sandbox{AutoStopInterval: 15, AutoDeleteInterval: -1}
	if err := json.NewDecoder(r.Body).Decode(box); err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	box.ID, box.previewToken, box.ToolboxProxyURL = strings.ToLower(rand.Text()), rand.Text(), s.origin+"/toolbox"
	box.Name, box.Snapshot, box.State = cmp.Or(box.Name, box.ID), cmp.Or(box.Snapshot, snapshot), "unknown"
	switch {
	case box.Snapshot != snapshot:
		return failure(http.StatusNotFound, "Snapshot %s not found", box.Snapshot)
	case s.find(box.Name) != nil:
		return failure(http.StatusConflict, "Sandbox with name %s already exists", box.Name)
	}
	if s.hooks.Created != nil {
		s.hooks.Created(box)
	}
	s.sandboxes[box.ID] = box
	s.change(box, "started", func(ctx context.Context, _ string) error {
		made, _, err := hosted.Ask[struct{ SandboxID string }](ctx, s.maker, hosted.Call{Method: http.MethodPost, Path: "/v2/sandboxes", Body: []byte(`{"timeout":3600}`)})
		s.mu.Lock()
		defer s.mu.Unlock()
		box.session = made.SandboxID
		return err
	})
	return http.StatusOK, box
}

func (s *Server) list(r *http.Request, _ *Sandbox) (int, any) {
	var labels map[string]string
	if err := json.Unmarshal([]byte(cmp.Or(r.FormValue("labels"), "{}")), &labels); err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	page := struct {
		Items      []*Sandbox `json:"items"`
		NextCursor *string    `json:"nextCursor"`
	}{Items: []*Sandbox{}}
	for _, id := range slices.Sorted(maps.Keys(s.sandboxes)) {
		box, matches := s.sandboxes[id], id > r.FormValue("cursor")
		for label, value := range labels {
			matches = matches && box.Labels[label] == value
		}
		if matches && len(page.Items) == pageSize {
			page.NextCursor = &page.Items[pageSize-1].ID
		} else if matches {
			page.Items = append(page.Items, box)
		}
	}
	return http.StatusOK, page
}

func (s *Server) transition(to string, work func(context.Context, string) error, from ...string) func(*http.Request, *Sandbox) (int, any) {
	return func(_ *http.Request, box *Sandbox) (int, any) {
		switch {
		case box.State != box.DesiredState && box.State != "error":
			return failure(http.StatusConflict, "Sandbox state change in progress")
		case !slices.Contains(from, box.State):
			return failure(http.StatusBadRequest, "Sandbox is not in valid state")
		}
		s.change(box, to, work)
		return http.StatusOK, box
	}
}

// change sets the desired state, and has the state follow later. It needs s.mu.
func (s *Server) change(box *Sandbox, to string, work func(ctx context.Context, session string) error) {
	box.DesiredState = to
	session := box.session
	s.runners.Go(func() {
		err := work(context.Background(), session)
		s.mu.Lock()
		defer s.mu.Unlock()
		if box.State = to; err != nil {
			box.State, box.ErrorReason = "error", err.Error()
		} else if to == "destroyed" {
			delete(s.sandboxes, box.ID)
		}
	})
}

func (s *Server) wake(ctx context.Context, session string) error {
	_, err := s.backend.Exec(ctx, session, api.ExecRequest{Command: api.Command{Argv: []string{"true"}}})
	return err
}

func (s *Server) remove(ctx context.Context, session string) error {
	return s.backend.Remove(ctx, session, true)
}
