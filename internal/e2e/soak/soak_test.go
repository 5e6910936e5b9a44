//go:build linux

// Package soak runs many sessions of mixed work through one server, and requires that it does not grow.
package soak

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

var sessions = flag.Int("sessions", 240, "how many sessions the soak makes; the full one is 10000")

const (
	clients = 50
	users   = 5
	rounds  = 4 // the first warms the server up
)

func TestSoak(t *testing.T) {
	h := e2e.New(t)
	testenv.Program(t, "curl")
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") }))
	defer site.Close()
	h.Configure(fmt.Sprintf("[retention]\nsweep = '10s'\nunused_content = '30s'\n[profiles.default]\nagent.allow = [%q]\n", site.Listener.Addr()))
	for i := range 20 {
		h.Write(fmt.Sprintf("src/%d.txt", i), fmt.Sprintln("line", i))
	}
	h.Env = append(h.Env, "GOGC=")
	server := h.Serve()
	var workers []*worker
	for user := range users {
		token := server.Token(fmt.Sprint("user", user))
		for range clients / users {
			workers = append(workers, &worker{c: server.Client(token), project: h.Project, site: site.URL})
		}
	}

	var first footprint
	each := *sessions / rounds
	for round := range rounds {
		began := time.Now()
		testenv.Check(t, work(t, workers, round*each, (round+1)*each))
		took := time.Since(began).Round(time.Second)
		now := atRest(t, h, server, workers)
		t.Logf("after %d sessions, this round in %s: %+v", (round+1)*each, took, now)
		switch round {
		case 0:
			first = now
		case rounds - 1:
			now.wantNoMoreThan(t, first, round*each)
		}
	}

	server.Signal(syscall.SIGTERM)
	ended := server.Wait()
	if trouble := troubleIn(ended.Stderr); ended.Code != 0 || trouble != "" {
		t.Errorf("the server exited with %d, and logged:\n%.8000s", ended.Code, trouble)
	}
}

// work has the workers share the sessions numbered from first up to end.
func work(t *testing.T, workers []*worker, first, end int) error {
	var next atomic.Int64
	next.Store(int64(first))
	group, ctx := errgroup.WithContext(t.Context())
	for _, w := range workers {
		group.Go(func() error {
			for n := int(next.Add(1) - 1); n < end; n = int(next.Add(1) - 1) {
				if err := w.session(ctx, n); err != nil {
					return fmt.Errorf("session %d: %w", n, err)
				}
			}
			return nil
		})
	}
	return group.Wait()
}
