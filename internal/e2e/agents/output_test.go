//go:build linux

package agents_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAFollowUpsOutputSparesTheUsersEdits(t *testing.T) {
	h, _ := withStandIn(t)
	h.Write("pom.xml", "copied")
	h.OK("agent", "claude", "--name", "work", "--output", "*.xml", "printf first >report.xml")
	h.Write("pom.xml", "edited")
	h.Fails(0, []string{"agent", "claude", "--session", "work", "--output", "*.xml", "printf second >report.xml"}, "you changed it", "pom.xml")
	for name, want := range map[string]string{"pom.xml": "edited", "report.xml": "second"} {
		testenv.Same(t, want, string(testenv.Must(os.ReadFile(filepath.Join(h.Project, name)))))
	}
}
