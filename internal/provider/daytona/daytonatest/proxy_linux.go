package daytonatest

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
)

func hasPreviewToken(r *http.Request, box Sandbox) bool {
	return box.Public || r.Header.Get("X-Daytona-Preview-Token") == box.previewToken
}

// inside runs a handler for a sandbox that is started.
func (s *Server) inside(admit func(*http.Request, Sandbox) bool, handler func(w http.ResponseWriter, r *http.Request, session string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		var box Sandbox
		if found := s.sandboxes[r.PathValue("sandbox")]; found != nil {
			box = *found
		}
		s.mu.Unlock()
		switch {
		case !admit(r, box):
			reply(w)(failure(http.StatusUnauthorized, "Unauthorized"))
		case box.State != "started" || box.DesiredState != "started":
			reply(w)(failure(http.StatusBadRequest, "Is the Sandbox started?"))
		default:
			if err := handler(w, r, box.session); err != nil {
				reply(w)(failure(http.StatusBadRequest, "%v", err))
			}
		}
	}
}

// execute feeds the command to a shell, as the toolbox does.
func (s *Server) execute(w http.ResponseWriter, r *http.Request, session string) error {
	var request struct{ Command, Cwd string }
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return err
	}
	result, err := s.backend.Exec(r.Context(), session, api.ExecRequest{
		Command: api.Command{Argv: []string{"sh", "-c", "exec bash 2>&1"}, Dir: request.Cwd, Env: map[string]string{"PATH": Path}}, Input: []byte(request.Command),
	})
	if err == nil {
		reply(w)(http.StatusOK, map[string]any{"exitCode": result.Exit.Code, "result": string(result.Stdout.Bytes())})
	}
	return err
}

func (s *Server) upload(_ http.ResponseWriter, r *http.Request, session string) error {
	file, _, err := r.FormFile("file")
	if err != nil {
		return err
	}
	defer file.Close()
	return s.backend.WriteFile(r.Context(), session, r.URL.Query().Get("path"), 0o644, file)
}

// tunnel is as much of a connection as net/http's client uses.
type tunnel struct {
	net.Conn
	stream client.Tunnel
}

func (t tunnel) Read(p []byte) (int, error)  { return t.stream.Read(p) }
func (t tunnel) Write(p []byte) (int, error) { return t.stream.Write(p) }
func (t tunnel) Close() error                { return t.stream.Close() }

func (s *Server) preview(w http.ResponseWriter, r *http.Request, session string) error {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil {
		return err
	}
	proxy := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.Path = "http", "localhost", "/"
		},
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			opened, err := s.backend.DialPort(ctx, session, uint16(port))
			return tunnel{stream: opened}, err
		}},
	}
	proxy.ServeHTTP(w, r)
	return nil
}
