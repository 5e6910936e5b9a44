package plan

import (
	"encoding/json"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/netrule"
)

const generous = `
[profiles.default]
mounts = ["/srv/data"]
hosts = { "db.test" = "10.0.0.1" }
limits = { cpus = 2, memory = "4g", pids = 900, disk = "8g" }
budget = 9
credentials = [{ name = "HELD", host = "a.example.com", from = "env:PLAN_TEST_TOKEN" }]
agent = { allow = ["db.test", "10.0.0.0/8"], may_allow = ["*.example.com", "api.anthropic.com"], deny = [] }
models = [{ protocol = "openai", from = "env:PLAN_TEST_TOKEN", models = ["big-*", "small"], tools = ["web_search"] }]
`

func generousPlanner(t *testing.T, replacements ...string) *Planner {
	t.Helper()
	planner, err := plannerFor(true, strings.NewReplacer(replacements...).Replace(generous))
	if err != nil {
		t.Fatal(err)
	}
	return planner
}

func generousPlan(t *testing.T, planner *Planner) Plan {
	t.Helper()
	t.Setenv("PLAN_TEST_TOKEN", profileSecret)
	request := api.CreateRequest{
		Credentials: []api.Credential{{Name: "OWN", Host: "a.example.com", Value: callerSecret}},
		Models:      []api.ModelRoute{{Protocol: api.OpenAI}, {Protocol: api.Anthropic, Key: callerSecret}},
	}
	request.Agent.Allow = []string{"a.example.com"}
	order, err := planner.Plan(member, request)
	if err != nil {
		t.Fatal(err)
	}
	return order.Plan
}

func TestAStoredPlanBecomesWhatItsProfileWouldNowGive(t *testing.T) {
	stored := generousPlan(t, generousPlanner(t))
	before, _ := json.Marshal(stored)
	for _, c := range []struct{ old, changed, cut string }{
		{"budget = 9", "budget = 9", ""},
		{`, "10.0.0.0/8"`, "", "no allow rule 10.0.0.0/8"},
		{"deny = []", `deny = ["b.example.com"]`, "the deny rule b.example.com"},
		{`"10.0.0.1"`, `"10.0.0.2"`, "another address for db.test"},
		{`"/srv/data"`, "", "no mount of /srv/data"},
		{"cpus = 2", "cpus = 0.5", "at most 0.5 cpus"},
		{`"4g"`, `"1g"`, "at most 1g memory"},
		{"900", "90", "at most 90 pids"},
		{`"8g"`, `"2g"`, "at most 2g disk"},
		{"budget = 9", "budget = 2", "a budget of $2.00"},
		{"credentials =", "#", "no credential HELD@a.example.com"},
		{`"big-*", "small"`, `"big-1"`, "only big-1 on the openai model route"},
		{`"web_search"`, "", "no tool web_search on the openai model route"},
		{`protocol = "openai"`, `protocol = "openai", upstream = "https://llm.test"`, ""},
	} {
		planner := generousPlanner(t, c.old, c.changed)
		got, cuts := planner.Confine(stored)
		if strings.Join(cuts, ", ") != c.cut {
			t.Errorf("%s: the cuts are %q, want %q", c.changed, cuts, c.cut)
		}
		if diff := cmp.Diff(generousPlan(t, planner), got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netrule.Rule{}, netip.Addr{}), cmpopts.IgnoreFields(Plan{}, "ProfileCredentials")); diff != "" {
			t.Errorf("%q for %q (-new +confined):\n%s", c.changed, c.old, diff)
		}
	}
	if after, _ := json.Marshal(stored); !slices.Equal(before, after) {
		t.Errorf("the stored plan became %s", after)
	}

	for _, c := range []struct {
		old, changed string
		left         api.ModelProtocol
	}{
		{"models = [{", "#", api.Anthropic},
		{`"big-*", "small"`, `"other"`, api.Anthropic}, // an empty list would allow them all
		{`, "api.anthropic.com"`, "", api.OpenAI},
	} {
		if got, _ := generousPlanner(t, c.old, c.changed).Confine(stored); len(got.Models) != 1 || got.Models[0].Protocol != c.left {
			t.Errorf("%q for %q left the routes %+v", c.changed, c.old, got.Models)
		}
	}
	if _, cuts := generousPlanner(t, `"big-*", "small"`, `"*", "small", "big-1"`, "cpus = 2", "cpus = 8").Confine(stored); cuts != nil {
		t.Errorf("a wider profile cut %q", cuts)
	}

	stored.Profile = "gone"
	if got, _ := generousPlanner(t).Confine(stored); len(got.Agent.Allow)+len(got.Models)+len(got.Mounts)+len(got.Hosts) > 0 || got.Limits != stored.Limits {
		t.Errorf("without its profile the plan is %+v", got)
	}
}

func TestTheOperatorsExceptionsOutlastTheProfile(t *testing.T) {
	planner := generousPlanner(t, "deny = []", `deny = ["b.example.com"]`)
	stored := generousPlan(t, planner)
	change := api.EgressChange{Allow: []string{"other.test"}, Remove: []string{"b.example.com"}, Budget: 50}
	err := stored.Except(change)
	if err == nil {
		stored.Agent.Allow, stored.Deny, err = planner.ChangeRules(Operator, &stored, change)
	}
	if err != nil {
		t.Fatal(err)
	}
	stored.Budget = change.Budget
	if _, cuts := planner.Confine(stored); cuts != nil {
		t.Errorf("cut %q", cuts)
	}
}

func TestWhatBarsAStoredPlan(t *testing.T) {
	const waived = "waive = ['cpu', 'memory', 'pids', 'disk']\n"
	root, e2bRoot := Agent{Root: true}, Agent{Root: true, RootIfOffered: true}
	for _, c := range []struct {
		settings string
		agent    Agent
		want     string
	}{
		{waived + "profiles.p.root = true", root, ""},
		{waived + "profiles.p.root = false", e2bRoot, ""},
		{waived + "profiles.p.root = false", root, "it has root"},
		{waived + "profiles.p.root = false\ne2b.root = false", e2bRoot, "it has root"},
		{waived, Agent{}, `no longer has the profile "p"`},
		{waived + "profiles.p.limits.memory = '1g'", Agent{}, "cannot limit memory"},
		{"profiles.p.root = false", Agent{}, "cannot limit cpu"},
	} {
		planner, err := plannerFor(true, c.settings)
		if err == nil {
			err = planner.CheckRunnable(&Plan{Profile: "p", Agent: c.agent}, nil)
		}
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.settings, err, c.want)
		}
	}
}
