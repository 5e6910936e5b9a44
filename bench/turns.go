//go:build linux

package main

import (
	"fmt"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/llmtest"
)

// measureTurns times whole turns without a session: the record, two calls of an instant model, and a sandbox made, used and removed.
func measureTurns(r *rig) {
	const script, printed = "print(sum(range(1000)))", "499500"
	model := new(llmtest.Model)
	prompt := model.On("add them up", llmtest.Call("run_code", fmt.Sprintf(`{"code":%q}`, script)), llmtest.Say("done"))
	server := httptest.NewServer(model)
	r.own.add(server.Close)
	in := r.installWith(fmt.Sprintf("[profiles.default.turns]\nmodel = 'instant'\nupstream = '%s/v1'\n", server.URL), nil)

	turn := func() {
		ran, started := false, must(in.StartTurn(r.ctx, api.TurnRequest{Prompt: prompt}))
		for event, err := range in.TurnEvents(r.ctx, started.ID) {
			check(err)
			ran = ran || event.Type == api.TurnResult && strings.TrimSpace(event.Call.Result.Text) == printed
			if event.Type == api.TurnEnded && (!ran || event.Turn.Status != api.TurnCompleted) {
				check(fmt.Errorf("a turn did not run its script: %+v", event.Turn))
			}
		}
	}
	r.compare("a whole turn with one Python run", 15, whole(turn), contender{"docker run of the script", r.withDocker(func(d *docker) func() time.Duration {
		// Further options, then the image: the container gets the same Python as the sandbox.
		return whole(func() {
			d.run("--volume=/usr:/usr:ro", "--volume=/lib:/lib:ro", "--volume=/lib64:/lib64:ro", peerImage, "/usr/bin/python3", "-c", script)
		})
	}), 3})

	const atOnce = 100
	var failed atomic.Int64
	took := timed(func() {
		var turns sync.WaitGroup
		for range atOnce {
			turns.Go(func() {
				if attempt(turn) != nil {
					failed.Add(1)
				}
			})
		}
		turns.Wait()
	})
	printRow(fmt.Sprintf("%d such turns at once: %d finished", atOnce, atOnce-failed.Load()), milliseconds(took), "", "", verdict("all finish", failed.Load() == 0))
}
