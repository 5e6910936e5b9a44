package daytonatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/api"
)

// frameSize makes a client follow cursors, since a page of a log has one frame.
const frameSize = 1 << 10

type process struct {
	done chan struct{} // closed once the rest is set
	code int
	log  []byte
	err  error
}

func (s *Server) startProcess(w http.ResponseWriter, r *http.Request, box Sandbox) error {
	var request struct {
		Argv          []string
		Cwd, KeepLogs string
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return err
	}
	id, p := "proc_"+rand.Text(), &process{done: make(chan struct{})}
	s.mu.Lock()
	s.processes[id] = p
	s.mu.Unlock()
	s.runners.Go(func() {
		defer close(p.done)
		result, err := s.backend.Exec(context.Background(), box.session, api.ExecRequest{
			Argv: append([]string{"sh", "-c", `exec "$@" 2>&1`, "sh"}, request.Argv...), Dir: request.Cwd, Env: map[string]string{"PATH": Path}, Root: box.User == "root",
		})
		p.code, p.log, p.err = result.Exit.Code, result.Stdout.Bytes(), err
	})
	reply(w)(http.StatusCreated, map[string]any{
		"id": id, "kind": "exec", "state": "running", "cwd": request.Cwd, "stdin": "closed", "keepLogs": request.KeepLogs, "createdAt": time.Now(), "truncatedHead": false,
	})
	return nil
}

// onProcess runs a handler once the process has ended.
func (s *Server) onProcess(handler func(*http.Request, *process) (int, any)) func(http.ResponseWriter, *http.Request, Sandbox) error {
	return func(w http.ResponseWriter, r *http.Request, _ Sandbox) error {
		s.mu.Lock()
		p := s.processes[r.PathValue("process")]
		s.mu.Unlock()
		if p == nil {
			return errors.New("no such process")
		}
		<-p.done
		reply(w)(handler(r, p))
		return nil
	}
}

func wait(_ *http.Request, p *process) (int, any) {
	if p.err != nil {
		return http.StatusOK, map[string]string{"reason": "lost"}
	}
	return http.StatusOK, map[string]any{"reason": "exited", "exitCode": p.code}
}

func logs(r *http.Request, p *process) (int, any) {
	start, err := strconv.Atoi(cmp.Or(r.FormValue("cursor"), "0"))
	if err != nil || start < 0 || start > len(p.log) {
		return failure(http.StatusBadRequest, "invalid cursor")
	}
	end, frames := min(start+frameSize, len(p.log)), []map[string]any{}
	if data := string(p.log[start:end]); data != "" {
		if r.FormValue("encoding") == "base64" {
			data = base64.StdEncoding.EncodeToString([]byte(data))
		}
		frames = append(frames, map[string]any{"channel": "stdout", "cursor": strconv.Itoa(end), "data": data, "timestamp": time.Now().UnixMilli()})
	}
	return http.StatusOK, map[string]any{"frames": frames, "nextCursor": strconv.Itoa(end), "eof": end == len(p.log), "truncatedHead": false}
}
