package e2b

import (
	"os"
	"testing"
	"time"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/hosted"
	"github.com/airlock-run/airlock/internal/provider/hosted/hostedtest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// serve starts Airlock's own E2B endpoint.
func serve(t *testing.T) (*Service, Options) {
	hostedtest.NeedNative(t)
	t.Parallel()
	server := e2e.New(t).Serve()
	options := Options{Key: server.Token("member"), APIURL: server.URL, SandboxURL: server.URL}
	service, err := New(options)
	testenv.Check(t, err)
	return service, options
}

func TestConformance(t *testing.T) {
	service, _ := serve(t)
	providertest.Run(t, hostedtest.Open(t, service, hostedtest.Lease), hostedtest.OnNative)
}

func TestSession(t *testing.T) {
	service, options := serve(t)
	hostedtest.RunSession(t, "e2b", service, "E2B_API_KEY="+options.Key, "E2B_API_URL="+options.APIURL, "E2B_SANDBOX_URL="+options.SandboxURL)
}

func TestTheTimeoutPausesAndLosesNothing(t *testing.T) {
	service, _ := serve(t)
	f := providertest.NewFixture(t, hostedtest.Open(t, service, hostedtest.Lease), hostedtest.OnNative)
	spec := f.Spec(t)
	s := f.Start(t, spec)
	s.Want(t, `echo work >kept`, "")
	testenv.Check(t, s.Close())

	machines, err := service.List(t.Context(), "airlock-volume", spec.Volume)
	testenv.Check(t, err)
	testenv.Check(t, service.Renew(t.Context(), machines[0].ID, time.Second))
	testenv.Eventually(t, "the timeout", func() bool {
		m, err := service.Get(t.Context(), machines[0].ID)
		testenv.Check(t, err)
		return m.State == hosted.Stopped
	})
	f.WantState(t, spec.Name, provider.Stopped)
	f.Attach(t, spec).Want(t, `cat kept`, "work")
}

// TestLive runs the suite on E2B itself, at the cost of the key's account.
func TestLive(t *testing.T) {
	key := os.Getenv("AIRLOCK_LIVE_E2B_KEY")
	if key == "" {
		t.Skip("set AIRLOCK_LIVE_E2B_KEY to run on E2B itself")
	}
	service, err := New(Options{Key: key})
	testenv.Check(t, err)
	providertest.Run(t, hostedtest.Open(t, service, hostedtest.Lease), providertest.Options{Programs: []string{"bash", "python3", "git"}})
}
