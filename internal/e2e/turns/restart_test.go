//go:build linux

package turns

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/llmtest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestATurnOutlivesItsServerAndRepeatsNoCall(t *testing.T) {
	for name, c := range map[string]struct {
		session  bool
		signal   syscall.Signal
		attempts string
	}{"killed": {true, syscall.SIGKILL, "2"}, "killed, without a session": {false, syscall.SIGKILL, "2"}, "drained": {true, syscall.SIGTERM, "1"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "")
			args := []string{"ask", "--json"}
			if c.session {
				args = append(args, r.OK("create", "--empty"))
			}
			ask := r.Start(append(args, r.model.On("count",
				command("echo one >> log"),
				command("echo two >> log; touch waiting; until [ -e go ]; do sleep 0.05; done; echo rejoined"),
				command("cat log | xargs"), done))...)
			waiting := r.awaitFile("waiting")
			r.SignalServer(c.signal)
			if err := os.WriteFile(filepath.Join(filepath.Dir(waiting), "go"), nil, 0o644); err != nil {
				t.Fatal(err)
			}
			got := ask.Wait() // which has started the next server
			for _, want := range []string{`"attempts": ` + c.attempts, `"rejoined\n[exit code 0]"`, `"one two\n[exit code 0]"`} {
				if got.Code != 0 || !strings.Contains(got.Stdout, want) {
					t.Fatalf("want %s in %s", want, got)
				}
			}
			if asked, counted := len(r.model.Requests("count")), r.usage().Days[0].Turns; asked != 4 || counted != 1 {
				t.Errorf("the model was asked %d times, and %d turns were counted", asked, counted)
			}
		})
	}
}

func TestAUsersTurnWaitsForServe(t *testing.T) {
	r := newRig(t, "")
	server := r.Serve()
	token := server.Token("member")
	r.api = server.Client(token)
	id := r.start(api.TurnRequest{Prompt: r.model.On("wait", command("touch waiting; until [ -e go ]; do sleep 0.05; done; echo rejoined"), done)})
	waiting := r.awaitFile("waiting")
	r.SignalServer(syscall.SIGTERM)

	testenv.Check(t, os.Rename(filepath.Join(r.Dir, "config.toml"), r.Path("team.toml")))
	r.Configure("linger = '1ms'")
	r.OK("ls")
	testenv.Eventually(t, "the per-user server to leave", func() bool {
		_, err := os.Stat(filepath.Join(r.Dir, "airlock.sock"))
		return err != nil
	})
	testenv.Check(t, os.WriteFile(filepath.Join(filepath.Dir(waiting), "go"), nil, 0o644))
	r.api = r.Serve("--config", r.Path("team.toml")).Client(token)
	r.results(r.finish(id, "completed"), "rejoined")
}

func TestATurnIsRunAgainThreeTimes(t *testing.T) {
	r := newRig(t, "")
	id := r.start(api.TurnRequest{Prompt: r.model.On("doomed", command("true"), llmtest.Reply{Hold: make(chan struct{})})})
	for attempt := 1; attempt <= 4; attempt++ {
		testenv.Eventually(t, "the next attempt", func() bool { return len(r.model.Requests("doomed")) == 1+attempt })
		r.KillServer()
		r.OK("ls")
	}
	if turn := r.finish(id, api.TurnInterrupted); turn.Attempts != 4 || len(r.model.Requests("doomed")) != 5 {
		t.Errorf("got %+v", turn)
	}
	r.awaitSandboxes(0)
}

func TestApprovalAndTaintOutliveTheServer(t *testing.T) {
	r := newRig(t, "approve = ['read_file']\n[profiles.default.tools]\nsearch = SEARCH")
	r.OK("create", "--empty", "--name", "s")
	reply := llmtest.Call("web_search", `{"query":"q"}`).And("read_file", `{"path":"/etc/passwd"}`).And("write_file", `{"path":"a","content":""}`)
	id := r.OK("ask", "--detach", "s", r.model.On("wait for me", reply, done))
	r.await(id, api.TurnApproval)
	r.KillServer()
	r.OK("turn", "show", "--yes", id)
	r.results(r.finish(id, "completed"), "example.com", "root:", "web has been read")
}

func TestStopAndRemovalEndTurns(t *testing.T) {
	r := newRig(t, "")
	prompt := r.model.On("wait", llmtest.Reply{Text: "hm", Hold: make(chan struct{})})
	ask := r.Start("ask", r.OK("create", "--empty", "--name", "s"), prompt)
	ask.Await("hm")
	r.OK("rm", "--force", "s")
	if got := ask.Wait(); got.Code != 125 {
		t.Error(got)
	}

	id := r.OK("ask", "--detach", prompt)
	r.await(id, api.TurnText)
	r.OK("stop")
	r.Fails(125, []string{"turn", "show", id}, "was cancelled")
}
