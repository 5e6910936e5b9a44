package link_test

import (
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/guesttest"
)

func TestExec(t *testing.T) {
	guest := guesttest.Start(t, nil)
	result, err := guest.Exec(t.Context(), api.ExecRequest{Command: guesttest.Shell("cat; echo err >/dev/stderr; exit 3"), Input: []byte("in")})
	if err != nil || result.Exit.Code != 3 || string(result.Stdout.Head) != "in" || string(result.Stderr.Head) != "err\n" {
		t.Fatalf("got %+v, %v", result, err)
	}
}
