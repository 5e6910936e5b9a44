//go:build linux

package turns

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
)

func TestFiftyTurnsRaceForThirty(t *testing.T) {
	r := newRig(t, "")
	server := r.Serve()
	r.api = server.Client(server.Token("ada"))
	prompt := r.model.On("race", command("true"), done)
	admitted := make(chan string, 50)
	var racers sync.WaitGroup
	for range cap(admitted) {
		racers.Go(func() {
			if turn, err := r.api.StartTurn(t.Context(), api.TurnRequest{Prompt: prompt}); err == nil {
				admitted <- turn.ID
			} else if !fault.Is(err, fault.Exhausted) {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	close(admitted)
	var id string
	for id = range admitted {
		r.results(r.finish(id, "completed"), "exit code 0")
	}
	day := r.usage().Days[0]
	if asked := len(r.model.Requests(prompt)); asked != 60 || day.Turns != 30 || day.InputTokens != 60_000 || day.SandboxSeconds <= 0 {
		t.Errorf("the model was asked %d times; usage is %+v", asked, day)
	}

	server.Await("[alert] ada has spent")
	metrics := must(http.Get(server.URL + "/metrics"))
	defer metrics.Body.Close()
	if !strings.Contains(string(must(io.ReadAll(metrics.Body))), `airlock_alerts_total{kind="user_spend"} 1`) {
		t.Error("the alert is not in the metrics")
	}

	bob := server.Remote(server.Token("bob"))
	for _, verb := range []string{"show", "cancel", "undo"} {
		bob.Fails(125, []string{"turn", verb, id}, "no turn")
	}
	bob.Fails(125, []string{"ask", "--continue", id, prompt}, "no turn")
	bob.Fails(125, []string{"usage", "--user", "ada"}, "only an admin")
	if err := server.Client(server.Token("bob")).Approve(t.Context(), id, api.Approval{}); !fault.Is(err, fault.NotFound) {
		t.Errorf("another user's approval: %v", err)
	}
	repl := bob.Start("remote", "repl", "team")
	repl.Type("race\n/exit\n")
	if got := repl.Wait(); got.Code != 0 || got.Stdout != "done\n" || len(e2e.JSON[[]api.Turn](bob, "turn", "list")) != 1 {
		t.Error(got)
	}
	if all, own := r.OK("usage", "--all"), bob.OK("usage"); !strings.Contains(all, "ada") || strings.Contains(own, "ada") || !strings.Contains(own, "Plan free") {
		t.Errorf("the operator sees\n%s\nand bob sees\n%s", all, own)
	}
}

func TestCapsBindOrdinarySessionsButNotTheOperator(t *testing.T) {
	r := newRig(t, `[quota.plans.free]
sandboxes = 1
spend = 0.04
[quota.users]
bob = "pro"
[[profiles.default.models]]
ROUTE`)
	server := r.Serve()
	ada, bob := server.Remote(server.Token("ada")), server.Remote(server.Token("bob"))
	for range 2 {
		r.OK("create", "--empty")
		bob.OK("create", "--empty")
	}
	ada.OK("create", "--empty", "--name", "a")
	ada.Fails(125, []string{"create", "--empty"}, "limit of 1 running", "airlock park")
	ada.OK("park", "a")
	ada.OK("create", "--empty", "--name", "b", "--model-route", "openai")
	ada.Fails(125, []string{"exec", "a", "--", "true"}, "limit of 1 running")

	call := fmt.Sprintf(`curl -s $OPENAI_BASE_URL/chat/completions -d '{"model":"m","stream":true,"messages":[{"role":"user","content":%q}]}'`, r.model.On("hi", done))
	if first, second := ada.Shell("b", call), ada.Shell("b", call); !strings.Contains(first, "[DONE]") || !strings.Contains(second, "plan allows $0.04") {
		t.Errorf("the route answered %q, then %q", first, second)
	}
	ada.OK("rm", "--force", "b")
	ada.Fails(125, []string{"create", "--empty"}, "spent $0.05 today")
	ada.Fails(125, []string{"ask", "hi"}, "spent $0.05 today")
	if day := e2e.JSON[api.UsageReport](ada, "usage").Days[0]; day.InputTokens != 1000 || day.SandboxSeconds <= 0 {
		t.Errorf("usage: %+v", day)
	}
}

func TestASandboxThatCostsMoneyIsParkedAtTheCap(t *testing.T) {
	r := newRig(t, "[quota.users]\nlocal = 'free'\n[quota.plans.free]\nspend = 1\n[quota.providers.native]\nhourly = 3600")
	r.OK("create", "--empty", "--name", "s")
	r.awaitSandboxes(0)
	r.Fails(125, []string{"exec", "s", "--", "true"}, "plan allows $1.00")
	if info := e2e.JSON[api.Session](r.Home, "status", "s"); info.State != api.StateParked || !strings.Contains(info.Reason, "spend") {
		t.Errorf("got %+v", info)
	}
}
