//go:build linux

package faults

import (
	"bytes"
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

type counter int

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

func TestAStalledClientHoldsUpNobodyAndMissesNothing(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	withWork(h, "s")
	h.Shell("s", "seq 1000000 > big")
	c, ctx := h.Client(), t.Context()
	h.CapServerMemory(256 << 20)

	const size = 300_000_000
	output := testenv.Must(c.Run(ctx, "s", api.Command{Argv: []string{"head", "-c", "300000000", "/dev/zero"}}))
	defer output.Close()
	defer testenv.Must(c.ReadFile(ctx, "s", "big")).Close()
	defer testenv.Must(c.Patch(ctx, "s", client.ChangeOptions{})).Close()
	defer testenv.Must(c.GetArchive(ctx, "s", ".", nil)).Close()
	silent, speak := io.Pipe()
	uploaded := make(chan error)
	go func() { uploaded <- c.WriteFile(ctx, "s", "work", 0, silent) }()
	testenv.Must(speak.Write(make([]byte, 4<<20)))

	wantWork(t, h, "s")
	h.OK("checkpoint", "s")
	h.OK("gc")
	var received counter
	testenv.Check(t, output.Copy(&received, io.Discard))
	testenv.Same(t, size, received)

	h.OK("park", "s")
	_ = speak.Close()
	if err := <-uploaded; !fault.Is(err, fault.Unavailable) {
		t.Errorf("the upload that a park cut off gave %v", err)
	}
	wantWork(t, h, "s")
}

func TestAStalledClientCannotProlongItsSetup(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	c := h.Client()
	ctx, resume := context.WithCancel(t.Context())
	defer resume()
	stalled, result, toldOfTheGap := make(chan struct{}), make(chan error), false
	stall := sync.OnceFunc(func() {
		close(stalled)
		<-ctx.Done()
	})
	go func() {
		request := api.CreateRequest{Name: "s", Setup: api.Setup{Commands: []string{"head -c 30000000 /dev/zero; sleep 600"}, Timeout: api.Duration(6 * time.Second)}}
		_, err := c.Create(t.Context(), request, client.CreateOptions{Progress: func(step api.Progress) {
			if step.Output != nil {
				stall()
			}
			toldOfTheGap = toldOfTheGap || bytes.Contains(step.Output, []byte("bytes were skipped"))
		}})
		result <- err
	}()
	<-stalled
	testenv.Eventually(t, "setup to time out", func() bool { return strings.Contains(h.OK("status", "s"), "timed out") })
	h.OK("rm", "s")
	testenv.Same(t, nil, h.Leaks())
	resume()
	if err := <-result; !fault.Is(err, fault.SetupFailed) || !toldOfTheGap {
		t.Errorf("the client got %v; it was told of the gap: %v", err, toldOfTheGap)
	}
}
