package hostedtest

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

// RunSession takes a session through both phases, a crash of its server and its removal, on the
// command line. env holds the variables that lead the provider to the account of service.
func RunSession(t *testing.T, provider string, service hosted.Service, env ...string) {
	const secret = "only-for-setup-7f3a91"
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == secret {
			_, _ = io.WriteString(w, "package\n")
		}
	}))
	defer registry.Close()
	address := strings.Replace(registry.Listener.Addr().String(), "127.0.0.1", "registry.test", 1)

	h := e2e.New(t)
	h.Env = []string{strings.ToUpper(provider) + "_API_KEY="} // the developer may have a real one
	h.Fails(125, []string{"run", "--provider", provider, "--", "true"}, strings.ToUpper(provider)+"_API_KEY", "airlock stop")
	h.OK("stop")
	h.Env = append([]string{"TOKEN=" + secret}, env...)
	h.Fails(125, []string{"run", "--provider", provider, "--pids", "100", "--", "true"}, "cannot limit pids")
	if service.Describe().Size != "" {
		h.Fails(125, []string{"run", "--provider", provider, "--memory", "1g", "--", "true"}, "cannot limit memory")
	}
	h.Fails(125, []string{"run", "--provider", provider, "--image", "no-such-image", "--", "true"}, "no-such-image", "--image")

	h.Write("notes.txt", "before\n")
	output := h.OK("run", "--provider", provider, "--name", "job", "--secret", "TOKEN", "--add-host", "registry.test:127.0.0.1", "--setup-allow", address,
		"--setup", `curl -sSf -H "Authorization: $TOKEN" http://`+address+` >~/fetched; ln -s ~/fetched link; export MODE=ready
			echo "$TOKEN" | tee /tmp/left /var/tmp/left /dev/shm/left >/dev/null; sleep 7040 >/dev/null 2>&1 &`,
		"--", "sh", "-c", `cat link; echo "$MODE:$TOKEN"; cat /tmp/left /var/tmp/left /dev/shm/left 2>/dev/null; grep -ls '704[0]' /proc/[0-9]*/cmdline
			curl -sf http://`+address+` || echo offline; echo after >notes.txt`)
	if want := "package\nready:\noffline"; output != want {
		t.Errorf("the agent phase printed %q, want %q", output, want)
	}
	if diff := h.OK("diff"); !strings.Contains(diff, "-before\n+after") || strings.Contains(diff, "link") {
		t.Errorf("the diff is\n%s", diff)
	}

	installations, err := os.ReadDir(filepath.Join(config.HomeAt(h.Dir).State, provider))
	if err != nil || len(installations) != 1 {
		t.Fatalf("the provider's state is %v, %v", installations, err)
	}
	wantMachines := func(when string, want ...hosted.State) {
		t.Helper()
		machines, err := service.List(context.Background(), "airlock-installation", installations[0].Name())
		if err != nil || !slices.EqualFunc(machines, want, func(m hosted.Machine, state hosted.State) bool { return m.State == state }) {
			t.Errorf("%s the service has %+v, %v; want %v", when, machines, err, want)
		}
	}
	wantMachines("after the run", hosted.Stopped)

	h.Shell("job", "sleep 7041 >/dev/null 2>&1 & echo $! >~/pid")
	h.Fails(125, []string{"exec", "job", "--root", "--", "true"}, "no root")
	h.KillServer()
	if got := h.Shell("job", "kill -0 $(cat ~/pid) && cat notes.txt"); got != "after" {
		t.Errorf("after a crash of the server: %q", got)
	}
	h.OK("park", "job")
	wantMachines("after parking", hosted.Stopped)
	days := h.JSON[api.UsageReport]("usage").Days
	if !slices.ContainsFunc(days, func(day api.DailyUsage) bool {
		return slices.ContainsFunc(day.Items, func(item api.UsageItem) bool { return item.Name == provider && item.Seconds > 0 && item.Dollars > 0 })
	}) {
		t.Errorf("no seconds of %s were metered: %+v", provider, days)
	}
	h.OK("rm", "--force", "job")
	wantMachines("after removal")
}
