package daytona

import (
	"os"
	"os/exec"
	"testing"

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
