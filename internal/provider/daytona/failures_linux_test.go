package daytona

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/daytona/daytonatest"
	"github.com/airlock-run/airlock/internal/provider/hosted/hostedtest"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// These tests are mostly of package hosted, over the service that can be made to misbehave.
type rig struct {
	*providertest.Fixture
	server *daytonatest.Server
}

func newRig(t *testing.T, lease time.Duration) rig {
	service, server := standIn(t)
	f := providertest.NewFixture(t, hostedtest.Open(t, service, lease), hostedtest.OnNative)
	t.Cleanup(func() { server.Hook(daytonatest.Hooks{}) })
	return rig{f, server}
}

func (r rig) wantStates(t *testing.T, want ...string) {
	t.Helper()
	var states []string
	r.server.Each(func(box *daytonatest.Sandbox) { states = append(states, box.Status) })
	if slices.Sort(states); !slices.Equal(states, want) {
		t.Errorf("the sandboxes are %q, want %q", states, want)
	}
}

// failCall answers the nth call, counted from 1, whose method and path hold text with an error.
func (r rig) failCall(text string, nth int64) {
	var seen atomic.Int64
	r.server.Hook(daytonatest.Hooks{Around: func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.Contains(request.Method+" "+request.URL.Path, text) && seen.Add(1) == nth {
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			next.ServeHTTP(w, request)
		}
	}})
}

func TestASandboxThatIsNotAsOrderedRunsNothing(t *testing.T) {
	r := newRig(t, hostedtest.Lease)
	for want, change := range map[string]func(*daytonatest.Sandbox){
		"network is not blocked": func(box *daytonatest.Sandbox) { box.Network.Desired = nil },
		"is not blocked":         func(box *daytonatest.Sandbox) { box.Network.Desired.AllowCIDRs = []string{"192.0.2.0/24"} },
		"could not be applied":   func(box *daytonatest.Sandbox) { box.Network.Applied, box.Network.Error = nil, "no firewall" },
		"disk would not last":    func(box *daytonatest.Sandbox) { box.Persistent = false },
		"did not limit":          func(box *daytonatest.Sandbox) { box.CoresMax *= 2 },
		"1024 MiB of memory":     func(box *daytonatest.Sandbox) { box.MemoryMaxMiB = 0 },
		"would delete it":        func(box *daytonatest.Sandbox) { box.Lifecycle.OnTimeout = "delete" },
		"policy would delete":    func(box *daytonatest.Sandbox) { box.Lifecycle.OnIdleTimeout = "delete" },
	} {
		r.server.Hook(daytonatest.Hooks{Created: change, Around: func(w http.ResponseWriter, request *http.Request, next http.Handler) {
			if !strings.HasPrefix(request.URL.Path, "/api/") {
				t.Errorf("%s: the sandbox was used: %s", want, request.URL.Path)
			}
			next.ServeHTTP(w, request)
		}})
		if _, err := r.Create(t.Context(), r.Spec(t)); !fault.Is(err, fault.Unsupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		r.wantStates(t)
	}

	r.server.Hook(daytonatest.Hooks{Created: func(box *daytonatest.Sandbox) { box.PublicPorts = true }})
	_, err := r.Create(t.Context(), r.Spec(t))
	providertest.WantFault(t, "Create with a public port", err, fault.Unsupported)
	r.wantStates(t)
}

func TestASandboxHasTheSizeOfItsLimits(t *testing.T) {
	r := newRig(t, hostedtest.Lease)
	if cpu, memory := r.Control(api.ControlCPU), r.Control(api.ControlMemory); cpu != api.Enforced || memory != api.Enforced {
		t.Errorf("cpu is %s and memory is %s", cpu, memory)
	}
	spec := r.Spec(t)
	spec.Limits.CPUs = 0.5
	_, err := r.Create(t.Context(), spec)
	providertest.WantFault(t, "Create with half a CPU", err, fault.Unsupported)

	spec.Limits.CPUs = 64
	if _, err = r.Create(t.Context(), spec); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), "64 CPUs") || !strings.Contains(fault.HintOf(err), "--cpus") {
		t.Errorf("got %v, want the size and the flag that sets it", err)
	}

	spec.Limits.CPUs, spec.Limits.Memory = 1.9, 300<<20+1
	r.Start(t, spec)
	r.wantStates(t, "running")
	r.server.Each(func(box *daytonatest.Sandbox) {
		if box.CPU != 0.5 || box.CoresMax != 0.5 || box.MemoryMiB != 300 || box.MemoryMaxMiB != 300 {
			t.Errorf("the sandbox is %+v", box)
		}
	})
}

func TestNothingRunsBeforeTheNetworkPolicyIsInForce(t *testing.T) {
	r := newRig(t, hostedtest.Lease)
	const slowReads = 3
	var reads atomic.Int64
	r.server.Hook(daytonatest.Hooks{
		Created: func(box *daytonatest.Sandbox) { box.Network.Applied = nil },
		Around: func(w http.ResponseWriter, request *http.Request, next http.Handler) {
			if strings.HasSuffix(request.URL.Path, "/network-policy") && reads.Add(1) > slowReads {
				r.server.Each(func(box *daytonatest.Sandbox) { box.Network.Applied = box.Network.Desired })
			}
			if !strings.HasPrefix(request.URL.Path, "/api/") && reads.Load() <= slowReads {
				t.Errorf("the sandbox was used: %s", request.URL.Path)
			}
			next.ServeHTTP(w, request)
		},
	})
	r.Start(t, r.Spec(t)).Want(t, `echo ran`, "ran")
}

func TestAnImagesPathIsFoundOnce(t *testing.T) {
	r := newRig(t, hostedtest.Lease)
	r.wantStates(t)
	r.Reopen(t)
	r.failCall("/", 1)
	image, err := r.ResolveImage(t.Context(), "docker.io/library/default:latest", nil)
	if err != nil || image.ID != "default" || !slices.Equal(image.Env, []string{"PATH=" + daytonatest.Path}) {
		t.Errorf("got %+v, %v", image, err)
	}
	_, err = r.ResolveImage(t.Context(), "host", nil)
	providertest.WantFault(t, "the image host", err, fault.Unsupported)
}

func TestAMoveThatFailsLosesNothing(t *testing.T) {
	r := newRig(t, hostedtest.Lease)
	spec := r.Spec(t)
	spec.Workdir = "/srv/it's here"
	const describe = `stat -c '%N %F %a %h %u' * ~/home; stat -c %Y file; sha256sum big`
	before := r.Start(t, spec).Output(t, providertest.Shell(`echo x >file; touch -d 2020-02-02 file; ln file hard; ln -s /nowhere dangling; mkfifo pipe
		mkdir closed; touch closed/in ~/home; chmod 0 closed file; head -c 3000000 /dev/urandom >big; `+describe))

	for _, step := range []struct {
		call string
		nth  int64
	}{{"upload", 1}, {"/start", 1}, {"/wait", 4}, {"preview-url", 3}} {
		r.failCall(step.call, step.nth)
		if _, err := r.Create(t.Context(), spec); !fault.Is(err, fault.Unavailable) {
			t.Fatalf("%v: got %v", step, err)
		}
		r.wantStates(t, "stopped")
	}

	// The old machine stays behind, as after a crash at the very end.
	r.failCall("DELETE", 1)
	r.Start(t, spec).Want(t, describe, before)
	r.wantStates(t, "running", "stopped")
	r.Reopen(t)
	resources, err := r.List(t.Context())
	testenv.Check(t, err)
	for _, resource := range resources {
		if resource.Name != spec.Name && resource.Name != spec.Volume {
			testenv.Check(t, r.Remove(t.Context(), resource.Name))
		}
	}
	r.wantStates(t, "running")
	var own string
	r.server.Each(func(box *daytonatest.Sandbox) { own = box.Name })
	testenv.Check(t, r.Remove(t.Context(), own))
	r.Attach(t, spec).Want(t, describe, before)
}

func TestAMissingMachineIsNeverAnEmptyWorkspace(t *testing.T) {
	r := newRig(t, hostedtest.Lease)
	spec := r.Spec(t)
	r.Start(t, spec).Want(t, `echo work >kept`, "")

	r.server.Hook(daytonatest.Hooks{Around: func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.URL.Query().Has("labels") {
			request.URL.RawQuery = "cursor=~" // a list that lags
		}
		next.ServeHTTP(w, request)
	}})
	if _, listed := r.Listed(t, provider.KindVolume, spec.Volume); !listed {
		t.Error("a list that lags hid the volume")
	}
	r.server.Hook(daytonatest.Hooks{})

	for _, state := range []string{"failed", "lost", "a_state_of_the_future"} {
		r.server.Each(func(box *daytonatest.Sandbox) { box.Status = state })
		_, err := r.Connect(t.Context(), spec)
		providertest.WantFault(t, "Connect in "+state, err, fault.NotFound)
		_, err = r.Create(t.Context(), spec)
		providertest.WantFault(t, "Create in "+state, err, fault.NotFound)
		if _, listed := r.Listed(t, provider.KindVolume, spec.Volume); listed {
			t.Errorf("the volume is listed in %s", state)
		}
		r.wantStates(t, state)
	}
	r.server.Each(func(box *daytonatest.Sandbox) { box.Status = "running" })
	r.Start(t, spec).Want(t, `cat kept`, "work")
}

func TestLostAnswersLeasesAndAKilledGuest(t *testing.T) {
	r := newRig(t, 200*time.Millisecond)
	var creations, renewals, waits atomic.Int64
	r.server.Hook(daytonatest.Hooks{Around: func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, "/lifecycle-policy") {
			renewals.Add(1)
		}
		switch {
		case strings.HasSuffix(request.URL.Path, "/wait") && waits.Add(1) == 1:
			_, _ = io.WriteString(w, `{"reason":"timed_out"}`)
		case request.Method == http.MethodPost && request.URL.Path == "/api/sandboxes" && creations.Add(1) == 1:
			next.ServeHTTP(httptest.NewRecorder(), request)
			w.WriteHeader(http.StatusBadGateway)
		default:
			next.ServeHTTP(w, request)
		}
	}})
	spec := r.Spec(t)
	s := r.Start(t, spec)
	r.wantStates(t, "running")
	testenv.Eventually(t, "the lease to be renewed", func() bool { return renewals.Load() >= 2 })

	var id string
	r.server.Each(func(box *daytonatest.Sandbox) {
		if id = box.ID; box.Lifecycle != (daytonatest.Lifecycle{TimeoutSeconds: 1, OnTimeout: "stop"}) || len(box.Env) > 0 {
			t.Errorf("want a lease of one second and no variables: %+v", box)
		}
	})
	guest := s.Output(t, providertest.Shell(`echo work >kept; sleep 7042 & echo $PPID`))
	service, err := New(Options{Key: daytonatest.Key, APIURL: r.server.URL})
	testenv.Check(t, err)
	access, err := service.Open(t.Context(), id, 0)
	testenv.Check(t, err)
	_, err = access.Run(t.Context(), "kill -9 "+guest)
	testenv.Check(t, err)
	<-s.Done()
	r.WantState(t, spec.Name, provider.Stopped)
	r.Attach(t, spec).Want(t, `cat kept; grep -ls '704[2]' /proc/[0-9]*/cmdline || true`, "work")
}
