package plan

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

const (
	profileSecret = "profile-secret-value"
	callerSecret  = "SECRET-VALUE"
	teamSettings  = `
images = ["host", "python:3.*"]
[profiles.default.agent]
may_allow = ["*.example.com:443"]
[profiles.private.setup]
commands = ["npm ci"]
allow = ["registry.example.com"]
secrets = { TOKEN = "env:PLAN_TEST_TOKEN" }
`
)

var member = Caller{User: "member"}

func plannerFor(shared bool, text string) (*Planner, error) {
	settings := config.Default(shared)
	if err := config.DecodeTOML("config.toml", []byte(text), &settings); err != nil {
		return nil, err
	}
	return New(&settings, []string{"daytona", "docker", "e2b", "native"})
}

// planFor plans a request, written as JSON, on a team's server.
func planFor(t *testing.T, caller Caller, text string) (Order, error) {
	t.Helper()
	t.Setenv("PLAN_TEST_TOKEN", profileSecret)
	planner, err := plannerFor(true, teamSettings)
	if err != nil {
		t.Fatal(err)
	}
	var request api.CreateRequest
	if err := json.Unmarshal([]byte(text), &request); err != nil {
		t.Fatal(err)
	}
	return planner.Plan(caller, request)
}

func TestOnlyTheOperatorPassesAProfilesCeilings(t *testing.T) {
	for _, request := range []string{
		`{"mounts": ["/etc"]}`,
		`{"hosts": {"a.example.com": "192.0.2.1"}}`,
		`{"limits": {"memory": "5g"}}`,
		`{"limits": {"cpus": 3}}`,
		`{"limits": {"pids": 2000}}`,
		`{"limits": {"disk": "11g"}}`,
		`{"retention": {"ttl": "1000h"}}`,
		`{"setup": {"commands": ["true"], "root": true}}`,
		`{"setup": {"commands": ["true"], "timeout": "1h"}}`,
		`{"setup": {"commands": ["true"], "allow": ["10.0.0.1"]}}`,
		`{"setup": {"commands": ["true"], "allow": ["localhost"]}}`,
		`{"agent": {"allow": ["a.example.com"]}}`,
		`{"agent": {"allow": ["example.org:443"]}}`,
		`{"profile": "private", "setup": {"allow": ["example.org"]}}`,
		`{"profile": "private", "image": "python:3.12"}`,
	} {
		if _, err := planFor(t, member, request); !fault.Is(err, fault.Denied) {
			t.Errorf("%s: a member got %v", request, err)
		}
		if _, err := planFor(t, Operator, request); err != nil {
			t.Errorf("%s: the operator got %v", request, err)
		}
	}
	within := `{"image": "library/python:3.12", "limits": {"memory": "1g"},
		"agent": {"allow": ["A.Example.com.:443"]}, "setup": {"commands": ["true"], "allow": ["example.org"]}}`
	if _, err := planFor(t, member, within); err != nil {
		t.Errorf("within the ceilings: %v", err)
	}
}

func TestBadRequestsNameTheCauseAndTheFix(t *testing.T) {
	for _, c := range [][2]string{
		{`{"provider": "docker"}`, `does not offer the provider "docker"`},
		{`{"image": "python:2.7"}`, "does not allow the image"},
		{`{"profile": "nope"}`, "default, private"},
		{`{"name": "-x"}`, "not a valid name"},
		{`{"name": "a/b"}`, "not a valid name"},
		{`{"limits": {"memory": "512"}}`, "too little"},
		{`{"limits": {"cpus": -1}}`, "not a usable limit"},
		{`{"workdir": "/home"}`, "cannot be the workspace"},
		{`{"workdir": "testbed"}`, "not absolute"},
		{`{"env": {"A=b": ""}}`, "just the name"},
		{`{"repo": "file:///etc"}`, "not an http or https URL"},
		{`{"setup": {"commands": [" "]}}`, "is empty"},
		{`{"setup": {"secrets": {"T": "SECRET-VALUE"}}}`, "no setup command"},
		{`{"setup": {"commands": ["true"], "secrets": {"T": "abc"}}}`, "shorter than"},
		{`{"setup": {"commands": ["x"], "secret_files": [{"path": ""}]}}`, "cannot be put at"},
		{`{"setup": {"commands": ["echo SECRET-VALUE"], "secrets": {"T": "SECRET-VALUE"}}}`, "single quotes"},
		{`{"env": {"U": "xSECRET-VALUE"}, "setup": {"commands": ["x"], "secrets": {"T": "SECRET-VALUE"}}}`, "the variable U holds"},
	} {
		request, want := c[0], c[1]
		_, err := planFor(t, Operator, request)
		if err == nil || fault.HintOf(err) == "" || !strings.Contains(fault.Describe(err), want) || strings.Contains(fault.Describe(err), callerSecret) {
			t.Errorf("%s: got %v, want %q and a fix", request, err, want)
		}
	}
}

func TestAProfilesSecretsGoOnlyToItsOwnSetup(t *testing.T) {
	own, err := planFor(t, member, `{"profile": "private", "env": {"BASH_ENV": "/workspace/x"}, "path": ["/workspace"]}`)
	if err != nil {
		t.Fatal(err)
	}
	if setup := own.Plan.Setup; own.Secrets.Vars["TOKEN"] != profileSecret || setup.Public || len(setup.Env)+len(setup.Path) > 0 {
		t.Errorf("the profile's setup is %+v", setup)
	}
	callers, err := planFor(t, member, `{"profile": "private", "setup": {"commands": ["env"]}}`)
	if err != nil || len(callers.Secrets.Vars) > 0 || !callers.Plan.Setup.Public {
		t.Errorf("a caller's setup has the secrets %v, %v", callers.Plan.Setup.SecretNames, err)
	}
}

func TestAStoredPlanHoldsNoSecret(t *testing.T) {
	order, err := planFor(t, member, `{"repo": "https://user:SECRET-VALUE1@git.example.com/a.git@main",
		"credentials": [{"name": "K", "host": "API.example.com", "value": "SECRET-VALUE2"}],
		"setup": {"commands": ["true"], "secrets": {"T": "SECRET-VALUE3"}}}`)
	if err != nil {
		t.Fatal(err)
	}
	stored, err := json.Marshal(order.Plan)
	if err != nil || strings.Contains(string(stored), callerSecret) || order.Plan.Repo != "https://git.example.com/a.git@main" {
		t.Errorf("stored %s, %v", stored, err)
	}
}

func TestBadSettingsStopStartUp(t *testing.T) {
	for text, want := range map[string]string{
		`providers = []`:                              "is empty",
		`images = []`:                                 "is empty",
		`providers = ["native", "firecracker"]`:       `"firecracker", which is unknown`,
		`providers = ["docker"]`:                      `does not offer the provider "native"`,
		`default_image = "python:3"`:                  "does not allow the image",
		`waive = ["isolation"]`:                       "not a control that can be waived",
		"[pool]\nmax_running = 0":                     "pool.max_running must be above zero",
		"[retention]\ndisk_cap = 50":                  "only 50 bytes",
		"[quota.providers.E2B]\nhourly = 1":           `"E2B", which is unknown`,
		"[prices.m]\ninput = inf":                     "not finite",
		"[profiles.a]\nbudget = -1":                   "not a usable budget",
		"[profiles.a.agent]\nmay_allow = ['a b c']":   `profile "a"`,
		"[profiles.a.setup.secrets]\nT = 'hunter222'": "a secret's source",
	} {
		if _, err := plannerFor(true, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter222") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestAnAbsentControlIsAnErrorOnlyWhereItWasAskedFor(t *testing.T) {
	var offered []api.Control
	for _, name := range waivable {
		offered = append(offered, api.Control{Name: name, State: api.Enforced})
	}
	offered[1] = api.Control{Name: api.ControlMemory, State: api.Absent, Fix: "delegate a cgroup"}
	for _, c := range []struct {
		shared   bool
		settings string
		memory   api.Size
		refused  bool
	}{
		{false, "", 0, false},
		{false, "", 1 << 30, true},
		{true, "", 0, true},
		{true, `waive = ["memory"]`, 0, false},
		{true, `waive = ["memory"]`, 1 << 30, true},
	} {
		planner, err := plannerFor(c.shared, c.settings)
		if err != nil {
			t.Fatal(err)
		}
		order, err := planner.Plan(Operator, api.CreateRequest{Limits: api.Limits{Memory: c.memory}})
		if err != nil {
			t.Fatal(err)
		}
		err = planner.CheckControls(&order.Plan, offered)
		if c.refused != (err != nil) || (c.refused && !strings.Contains(fault.HintOf(err), "delegate a cgroup")) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
