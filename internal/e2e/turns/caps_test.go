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
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestFiftyTurnsRaceForThirty(t *testing.T) {
	r := newRig(t, "")
	server := r.Serve()
	r.api = server.Client(server.Token("member"))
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

	server.Await("[alert] member has spent")
	metrics := testenv.Must(http.Get(server.URL + "/metrics"))
	defer metrics.Body.Close()
	if !strings.Contains(string(testenv.Must(io.ReadAll(metrics.Body))), `airlock_alerts_total{kind="user_spend"} 1`) {
		t.Error("the alert is not in the metrics")
	}

	other := server.Remote(server.Token("other"))
	for _, verb := range []string{"show", "cancel", "undo"} {
		other.Fails(125, []string{"turn", verb, id}, "no turn")
	}
	other.Fails(125, []string{"ask", "--continue", id, prompt}, "no turn")
	other.Fails(125, []string{"usage", "--user", "member"}, "only an admin")
	if err := server.Client(server.Token("other")).Approve(t.Context(), id, api.Approval{}); !fault.Is(err, fault.NotFound) {
		t.Errorf("another user's approval: %v", err)
	}
	repl := other.Start("remote", "repl", "team")
	repl.Type("race\n/exit\n")
	if got := repl.Wait(); got.Code != 0 || got.Stdout != "done\n" || len(other.JSON[[]api.Turn]("turn", "list")) != 1 {
		t.Error(got)
	}
	if all, own := r.OK("usage", "--all"), other.OK("usage"); !strings.Contains(all, "member") || strings.Contains(own, "member") || !strings.Contains(own, "Plan free") {
		t.Errorf("the operator sees\n%s\nand other sees\n%s", all, own)
	}
}

func TestCapsBindOrdinarySessionsButNotTheOperator(t *testing.T) {
	r := newRig(t, `[quota.plans.free]
sandboxes = 1
spend = 0.04
[quota.users]
other = "pro"
[[profiles.default.models]]
ROUTE`)
	server := r.Serve()
	member, other := server.Remote(server.Token("member")), server.Remote(server.Token("other"))
	for range 2 {
		r.OK("create", "--empty")
		other.OK("create", "--empty")
	}
	member.OK("create", "--empty", "--name", "a")
	member.Fails(125, []string{"create", "--empty"}, "limit of 1 running", "airlock park")
	member.OK("park", "a")
	member.OK("create", "--empty", "--name", "b", "--model-route", "openai")
	member.Fails(125, []string{"exec", "a", "--", "true"}, "limit of 1 running")

	call := fmt.Sprintf(`curl -s $OPENAI_BASE_URL/chat/completions -d '{"model":"m","stream":true,"messages":[{"role":"user","content":%q}]}'`, r.model.On("hi", done))
	if first, second := member.Shell("b", call), member.Shell("b", call); !strings.Contains(first, "[DONE]") || !strings.Contains(second, "plan allows $0.04") {
		t.Errorf("the route answered %q, then %q", first, second)
	}
	member.OK("rm", "--force", "b")
	member.Fails(125, []string{"create", "--empty"}, "spent $0.05 today")
	member.Fails(125, []string{"ask", "hi"}, "spent $0.05 today")
	if day := member.JSON[api.UsageReport]("usage").Days[0]; day.InputTokens != 1000 || day.SandboxSeconds <= 0 {
		t.Errorf("usage: %+v", day)
	}
}

func TestASandboxThatCostsMoneyIsParkedAtTheCap(t *testing.T) {
	r := newRig(t, "[quota.users]\nlocal = 'free'\n[quota.plans.free]\nspend = 1\n[quota.providers.native]\nhourly = 3600")
	r.OK("create", "--empty", "--name", "s")
	r.awaitSandboxes(0)
	r.Fails(125, []string{"exec", "s", "--", "true"}, "plan allows $1.00")
	if info := r.JSON[api.Session]("status", "s"); info.State != api.StateParked || !strings.Contains(info.Reason, "spend") {
		t.Errorf("got %+v", info)
	}
}
