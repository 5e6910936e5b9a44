package e2b

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/hosted"
	"github.com/airlock-run/airlock/internal/testenv"
)

func scripted(t *testing.T, handler http.HandlerFunc) *Service {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	service, err := New(Options{Key: "key", APIURL: server.URL, SandboxURL: server.URL})
	testenv.Check(t, err)
	return service
}

func TestEachPartOfThePolicyIsReadBack(t *testing.T) {
	const sound = `{"allowInternetAccess":false,"network":{"allowPublicTraffic":false},"lifecycle":{"onTimeout":"pause"}}`
	for change, want := range map[string]string{
		`{}`: "", `{"allowInternetAccess":null}`: "network", `{"allowInternetAccess":true}`: "network", `{"network":{"allowOut":["a.test"]}}`: "network",
		`{"network":{"allowPublicTraffic":null}}`: "public", `{"network":{"allowPublicTraffic":true}}`: "public", `{"lifecycle":{"onTimeout":"kill"}}`: "deleted",
		`{"pausedRetentionSeconds":null}`: "", `{"pausedRetentionSeconds":3600}`: "paused retention",
	} {
		var d detail
		testenv.Check(t, json.Unmarshal([]byte(sound), &d))
		testenv.Check(t, json.Unmarshal([]byte(change), &d))
		if got := d.flaw(); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("with %s the flaw is %q, want %q", change, got, want)
		}
	}
}

func TestListFollowsPages(t *testing.T) {
	machines, err := scripted(t, func(w http.ResponseWriter, r *http.Request) {
		state := r.FormValue("nextToken")
		w.Header().Set("X-Next-Token", map[string]string{"": "paused", "paused": "melted"}[state])
		fmt.Fprintf(w, `[{"state":%q}]`, state)
	}).List(t.Context(), "label", "value")
	if err != nil || len(machines) != 3 || machines[1].State != hosted.Stopped || machines[2].State != hosted.Gone {
		t.Errorf("got %+v, %v", machines, err)
	}
}

func TestASandboxWithoutTokensIsRefused(t *testing.T) {
	_, err := scripted(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"envdAccessToken":"a"}`) }).Open(t.Context(), "id", time.Minute)
	if !fault.Is(err, fault.Unsupported) {
		t.Errorf("got %v", err)
	}
}

func TestASandboxWhoseMemoryCannotBeRestoredStartsFromItsDisk(t *testing.T) {
	testenv.Check(t, scripted(t, func(w http.ResponseWriter, r *http.Request) {
		var request timeout
		if json.NewDecoder(r.Body).Decode(&request) != nil || request.Memory == nil || *request.Memory {
			http.Error(w, `{"error_code":"sandbox_snapshot_guest_agent_unresponsive"}`, http.StatusConflict)
		} else {
			fmt.Fprint(w, `{"envdAccessToken":"a","trafficAccessToken":"b"}`)
		}
	}).Start(t.Context(), "id", time.Minute))
}

func TestACommandWithoutAnEndIsAnError(t *testing.T) {
	for stream, want := range map[string]string{"": "cut off", "\x00\xff\xff\xff\xff{}": "cut off", "\x02\x00\x00\x00\x1f" + `{"error":{"message":"no user"}}`: "no user"} {
		service := scripted(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, stream) })
		if _, err := (envd{sandboxURL: service.sandboxURL}).Run(t.Context(), "true"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", stream, err, want)
		}
	}
}
