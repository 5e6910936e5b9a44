// Package daytonatest is a stand-in for Daytona on loopback. Its sandboxes are real:
// each is a session of an Airlock server, with a root.
//
// It follows the v2 API that the npm package @daytona/sdk describes, and a test drives it with that package.
package daytonatest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

// Key is the only API key that the stand-in accepts.
const Key = "dtn_stand-in"

// Path is the PATH that the stand-in's image sets.
const Path = "/opt/image/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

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
	changed   sync.Cond // a sandbox has reached its status
	hooks     Hooks
	sandboxes map[string]*Sandbox
	grants    map[string]grant // by token
	processes map[string]*process
}

// Start starts a stand-in, which ends with the test.
func Start(t testing.TB) *Server {
	t.Helper()
	airlock := e2e.New(t).Serve()
	token := airlock.Token("daytona")
	s := &Server{backend: airlock.Client(token), sandboxes: map[string]*Sandbox{}, grants: map[string]grant{}, processes: map[string]*process{}}
	s.maker = hosted.Client{Service: "Airlock", URL: airlock.URL, Header: http.Header{"X-Api-Key": {token}}, Key: token}
	s.changed.L = &s.mu
	mux := http.NewServeMux()
	const one = "/api/sandboxes/{sandbox}"
	for pattern, handler := range map[string]func(*http.Request, *Sandbox) (int, any){
		"POST /api/sandboxes":                       s.create,
		"GET /api/sandboxes/batch-wait":             s.awaitChanges,
		"GET /api/sandboxes/search":                 s.search,
		"GET " + one:                                func(_ *http.Request, box *Sandbox) (int, any) { return http.StatusOK, box },
		"GET " + one + "/network-policy":            func(_ *http.Request, box *Sandbox) (int, any) { return http.StatusOK, box.Network },
		"PATCH " + one + "/lifecycle-policy":        updateLifecycle,
		"POST " + one + "/start":                    s.transition("booting", "running", s.wake, "stopped", "paused"),
		"POST " + one + "/stop":                     s.transition("stopping", "stopped", s.backend.Park, "running"),
		"DELETE " + one:                             s.transition("deleting", "deleted", s.remove, "running", "stopped", "paused", "failed"),
		"POST " + one + "/access-token":             s.mint,
		"GET " + one + "/ports/{port}":              s.port,
		"POST " + one + "/ports/{port}/preview-url": s.previewURL,
	} {
		mux.HandleFunc(pattern, s.control(handler))
	}
	const toolbox = "/toolbox/{sandbox}"
	mux.HandleFunc("POST "+toolbox+"/processes", s.inside("toolbox:exec", s.startProcess))
	mux.HandleFunc("GET "+toolbox+"/processes/{process}/wait", s.inside("toolbox:exec", s.onProcess(wait)))
	mux.HandleFunc("GET "+toolbox+"/processes/{process}/logs", s.inside("toolbox:exec", s.onProcess(logs)))
	mux.HandleFunc("POST "+toolbox+"/files/upload", s.inside("toolbox:fs", s.upload))
	mux.HandleFunc("/preview/{sandbox}/{port}", s.inside(previewing, s.preview))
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
		if !box.deleted() {
			visit(box)
		}
	}
}

func failure(status int, format string, args ...any) (int, any) {
	code := strings.ToUpper(strings.ReplaceAll(http.StatusText(status), " ", "_"))
	return status, map[string]string{"code": code, "source": "DAYTONA_API", "message": fmt.Sprintf(format, args...)}
}

func reply(w http.ResponseWriter) func(int, any) {
	return func(status int, body any) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body)
	}
}

// control runs a handler under s.mu.
func (s *Server) control(handler func(*http.Request, *Sandbox) (int, any)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		w.Header().Set("ETag", `"1"`) // the revision of a network policy, which never changes here
		switch id := r.PathValue("sandbox"); {
		case r.Header.Get("Authorization") != "Bearer "+Key:
			reply(w)(failure(http.StatusUnauthorized, "invalid API key"))
		case id != "" && s.sandboxes[id] == nil:
			reply(w)(failure(http.StatusNotFound, "sandbox %s not found", id))
		default:
			reply(w)(handler(r, s.sandboxes[id]))
		}
	}
}
