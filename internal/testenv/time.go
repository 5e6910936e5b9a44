package testenv

import (
	"iter"
	"testing"
	"time"
)

// Patience bounds a wait that should end. It is generous, since test machines are often overloaded.
const Patience = 4 * time.Minute

// Eventually waits for a condition that raises no event of its own.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s", Patience, what)
		}
	}
}

// Timeouts yields ever longer timeouts, for a command that must get somewhere before its timeout
// ends it. The loop ends once the command has, as shown by something that the test is not about.
func Timeouts(t testing.TB) iter.Seq[time.Duration] {
	return func(yield func(time.Duration) bool) {
		t.Helper()
		for timeout := time.Second / 2; yield(timeout); timeout *= 4 {
			if 4*timeout > Patience {
				t.Fatalf("the command did not get far enough in %s", timeout)
			}
		}
	}
}

// AvoidMidnight waits for the next UTC day if it is near, for a test of what one day adds up to.
func AvoidMidnight() {
	const day = 24 * time.Hour
	if left := time.Until(time.Now().Truncate(day).Add(day)); left < Patience {
		time.Sleep(left)
	}
}
