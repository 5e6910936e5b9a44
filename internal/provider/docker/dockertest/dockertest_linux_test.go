package dockertest

import (
	"os"
	"testing"

	"github.com/moby/moby/client"
)

func TestEngineAnswersAndLeavesNothing(t *testing.T) {
	engine := New(t, RemapUsers)
	if _, err := engine.Client.Info(t.Context(), client.InfoOptions{}); err != nil {
		t.Fatal(err)
	}
	if err := engine.Stop(); err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(engine.dir); err == nil {
		t.Error("the engine's directory is left")
	}
}
