package link_test

import (
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/internal/guest/guesttest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestAPeekDoesNotCountAsReading(t *testing.T) {
	t.Parallel()
	guest := guesttest.Start(t, nil)
	finished := func() string {
		id := testenv.Must(guest.Start(t.Context(), guesttest.Shell("seq 200000"))).ID
		testenv.Must(guest.Wait(t.Context(), id))
		return id
	}
	peek := func(id string) string { return readUntil(t, testenv.Must(guest.Peek(t.Context(), id, 0)), "") }
	peeked, read := finished(), finished()
	peek(peeked)
	readUntil(t, testenv.Must(guest.Attach(t.Context(), read, 0, false)), "")
	testenv.Eventually(t, "the guest to trim what was read", func() bool {
		time.Sleep(1200 * time.Millisecond) // it does so only when it is left alone
		return strings.Contains(peek(read), "<gap")
	})
	if peek(peeked) != sequence(200000) {
		t.Error("the log that was only peeked at has shrunk")
	}
}
