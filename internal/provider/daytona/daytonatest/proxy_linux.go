package daytonatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/client"
)

// previewing is the operation of a preview token.
const previewing = "preview"

// grant is what a token may do.
type grant struct {
	sandbox    string
	Operations []string
}

func (s *Server) mint(r *http.Request, box *Sandbox) (int, any) {
	token, granted := rand.Text(), grant{box.ID, []string{"toolbox:exec", "toolbox:fs"}}
	if err := json.NewDecoder(r.Body).Decode(&granted); err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	s.grants[token] = granted
	return http.StatusCreated, map[string]any{"access_token": token, "token_type": "Bearer", "expires_at": time.Now().Add(time.Hour), "operations": granted.Operations}
}

func (s *Server) previewURL(r *http.Request, box *Sandbox) (int, any) {
	token := ""
	if !box.PublicPorts {
		token = rand.Text()
		s.grants[token] = grant{box.ID, []string{previewing}}
	}
	return http.StatusCreated, map[string]string{"token": token, "url": s.urlOfPort(r)}
}

func (s *Server) port(r *http.Request, box *Sandbox) (int, any) {
	return http.StatusOK, map[string]any{"port": json.Number(r.PathValue("port")), "public": box.PublicPorts, "url": s.urlOfPort(r), "created_at": time.Now()}
}

func (s *Server) urlOfPort(r *http.Request) string {
	return s.origin + "/preview/" + r.PathValue("sandbox") + "/" + r.PathValue("port")
}

// inside runs a handler for a sandbox that is running, if the call has a token of that sandbox for the operation.
func (s *Server) inside(operation string, handler func(http.ResponseWriter, *http.Request, Sandbox) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		var box Sandbox
		if found := s.sandboxes[r.PathValue("sandbox")]; found != nil {
			box = *found
		}
		granted := s.grants[cmp.Or(r.Header.Get("X-Daytona-Preview-Token"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))]
		s.mu.Unlock()
		switch {
		case granted.sandbox != box.ID || !slices.Contains(granted.Operations, operation):
			reply(w)(failure(http.StatusUnauthorized, "invalid token"))
		case box.Status != "running":
			reply(w)(failure(http.StatusConflict, "the sandbox is not running"))
		default:
			if err := handler(w, r, box); err != nil {
				reply(w)(failure(http.StatusBadRequest, "%v", err))
			}
		}
	}
}

func (s *Server) upload(_ http.ResponseWriter, r *http.Request, box Sandbox) error {
	file, _, err := r.FormFile("file")
	if err != nil {
		return err
	}
	defer file.Close()
	return s.backend.WriteFile(r.Context(), box.session, r.URL.Query().Get("path"), 0o644, file)
}

// tunnel is as much of a connection as net/http's client uses.
type tunnel struct {
	net.Conn
	stream client.Tunnel
}

func (t tunnel) Read(p []byte) (int, error)  { return t.stream.Read(p) }
func (t tunnel) Write(p []byte) (int, error) { return t.stream.Write(p) }
func (t tunnel) Close() error                { return t.stream.Close() }

func (s *Server) preview(w http.ResponseWriter, r *http.Request, box Sandbox) error {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil {
		return err
	}
	proxy := httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.Path = "http", "localhost", "/"
		},
		Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			opened, err := s.backend.DialPort(ctx, box.session, uint16(port))
			return tunnel{stream: opened}, err
		}},
	}
	proxy.ServeHTTP(w, r)
	return nil
}
