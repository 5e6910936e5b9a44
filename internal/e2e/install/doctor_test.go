//go:build linux

package install

import (
	"fmt"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestDoctorTriesEachConfiguredProvider(t *testing.T) {
	t.Parallel()
	engine, h := dockertest.New(t), e2e.New(t)
	configure := func(image string) {
		h.Configure(fmt.Sprintf("providers = ['native', 'docker']\n[docker]\nhost = %q\n[profiles.boxed]\nprovider = 'docker'\nimage = %q\n",
			engine.Host, image))
	}
	wantFailure := func(texts ...string) {
		t.Helper()
		report := h.Run("doctor")
		testenv.Same(t, api.ExitAirlock, report.Code)
		wantTexts(t, report.Stdout, append(texts, "native works", "docker does not work")...)
	}

	configure(imagetest.Busybox(t))
	report := h.OK("doctor")
	wantTexts(t, report, "native works", "docker works")
	for _, control := range []api.ControlName{api.ControlIsolation, api.ControlCPU, api.ControlMemory, api.ControlPids, api.ControlDisk} {
		if strings.Count(report, "\n"+string(control)+" ") != 2 {
			t.Errorf("want %s for each provider:\n%s", control, report)
		}
	}
	testenv.Same(t, nil, h.JSON[[]api.Session]("ls"))

	// The engine answers, so only a real start shows this.
	configure("docker-archive:" + h.Path("missing.tar"))
	wantFailure("missing.tar")

	testenv.Check(t, engine.Stop())
	wantFailure("fix: ")
}
