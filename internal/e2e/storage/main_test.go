//go:build linux

// Package storage_test follows files through real sandboxes: the setup cache, spare volumes, checkpoints and clones.
package storage_test

import (
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAsUser(t *testing.T) {
	e2e.AsUser(t, "TestSetupCache", "TestASpareVolumeKeepsNothing", "TestCheckpointRollbackAndFork", "TestArchives")
}

func contains(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q lacks %q", text, part)
	}
}

// create makes a session of the home's project.
func create(t testing.TB, h *e2e.Home, c *client.Client, request api.CreateRequest) (id, notices string) {
	t.Helper()
	var err error
	request.Tree, _, err = c.UploadDir(t.Context(), h.Project)
	testenv.Check(t, err)
	request.Project = h.Project
	session, err := c.Create(t.Context(), request, client.CreateOptions{Progress: func(step api.Progress) {
		if step.Event != nil && step.Event.Type == api.EventNotice {
			notices += step.Event.Message + "\n"
		}
	}})
	testenv.Check(t, err)
	return session.ID, notices
}

func changed(t testing.TB, c *client.Client, session string) (paths []string) {
	t.Helper()
	changes, err := c.Changes(t.Context(), session, client.ChangeOptions{})
	testenv.Check(t, err)
	for _, change := range changes.Changes {
		paths = append(paths, change.Path)
	}
	return paths
}
