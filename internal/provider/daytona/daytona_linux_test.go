package daytona

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider/daytona/daytonatest"
	"github.com/airlock-run/airlock/internal/provider/hosted/hostedtest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func standIn(t *testing.T) (*Service, *daytonatest.Server) {
	hostedtest.NeedNative(t)
	t.Parallel()
	server := daytonatest.Start(t)
	service, err := New(Options{Key: daytonatest.Key, APIURL: server.URL})
	testenv.Check(t, err)
	return service, server
}

func TestConformance(t *testing.T) {
	service, _ := standIn(t)
	providertest.Run(t, hostedtest.Open(t, service, hostedtest.Lease), hostedtest.OnNative)
}

func TestSession(t *testing.T) {
	service, server := standIn(t)
	hostedtest.RunSession(t, "daytona", service, "DAYTONA_API_KEY="+daytonatest.Key, "DAYTONA_V2_API_URL="+server.URL)
}

func TestACommandOutlivesItsConnectionButNotItsMachine(t *testing.T) {
	service, server := standIn(t)
	var latest atomic.Pointer[context.CancelFunc] // drops the connection to the guest, as a proxy may
	server.Hook(daytonatest.Hooks{Around: func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		ctx, drop := context.WithCancel(request.Context())
		defer drop()
		if strings.HasPrefix(request.URL.Path, "/preview/") {
			latest.Store(&drop)
		}
		next.ServeHTTP(w, request.WithContext(ctx))
	}})
	h := e2e.New(t)
	h.Env = []string{"DAYTONA_API_KEY=" + daytonatest.Key, "DAYTONA_V2_API_URL=" + server.URL}
	running := h.Start("run", "--provider", "daytona", "--empty", "--name", "s", "--", "sh", "-c",
		`for step in one two; do echo $step; until test -e $step; do sleep 0.05; done; done; echo end; exit 3`)
	for _, step := range []string{"one", "two"} {
		running.Await(step)
		(*latest.Load())()
		testenv.Eventually(t, "the server to be back in the sandbox", func() bool { return h.Run("exec", "s", "--detach", "--", "touch", step).Code == 0 })
	}
	if result := running.Wait(); result.Code != 3 || result.Stdout != "one\ntwo\nend\n" {
		t.Fatalf("got %s, want each line once and the command's own exit code", result)
	}

	h.OK("rm", "--force", "s")
	running = h.Start("run", "--provider", "daytona", "--empty", "--name", "s", "--", "sh", "-c", "echo started; sleep 600")
	running.Await("started")
	var id string
	server.Each(func(box *daytonatest.Sandbox) { id = box.ID })
	testenv.Check(t, service.Delete(t.Context(), id))
	if result := running.Wait(); result.Code != api.ExitAirlock || !strings.Contains(result.Stderr, "session s is lost") {
		t.Errorf("got %s, want Airlock's own error and word of the loss", result)
	}
	testenv.Same(t, api.StateLost, h.JSON[api.Session]("status", "s").State)
	if events := h.OK("events", "s"); strings.Contains(events, "the files are kept") {
		t.Errorf("the events promise files that are gone:\n%s", events)
	}
}

func TestTheKeyOfAnOlderServerIsNotSentToDaytona(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Env = []string{"DAYTONA_API_URL=http://127.0.0.1:1/api", "DAYTONA_V2_API_URL=", "DAYTONA_API_KEY="} // with no key, nothing is sent in any case
	h.Fails(125, []string{"run", "--provider", "daytona", "--", "true"}, "DAYTONA_API_URL", "hosted.daytona.api_url")
}

func TestTheSDKAcceptsTheStandIn(t *testing.T) {
	node := testenv.Node(t, "@daytona/sdk")
	_, server := standIn(t)
	cmd := exec.CommandContext(t.Context(), node, "testdata/sdk.mjs")
	cmd.Env = []string{"DAYTONA_V2_API_URL=" + server.URL, "DAYTONA_API_KEY=" + daytonatest.Key} // no other variable may send the SDK, or its telemetry, elsewhere
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

// TestLive runs the suite on Daytona itself, at the cost of the key's account.
func TestLive(t *testing.T) {
	key := os.Getenv("AIRLOCK_LIVE_DAYTONA_KEY")
	if key == "" {
		t.Skip("set AIRLOCK_LIVE_DAYTONA_KEY to run on Daytona itself")
	}
	service, err := New(Options{Key: key})
	testenv.Check(t, err)
	providertest.Run(t, hostedtest.Open(t, service, hostedtest.Lease), providertest.Options{Programs: []string{"bash"}, VirtualMachine: true})
}
