package sandbox

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPoolEvictsTheLongestIdleAndQueuesInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := NewPool(3)
		slots := map[string]*Slot{}
		var evicted, admitted []string
		ask := func(name string) {
			go func() {
				slots[name], _ = pool.Admit(t.Context(), func() { evicted = append(evicted, name) }, func() {})
				admitted = append(admitted, name)
			}()
			synctest.Wait()
		}
		expect := func(wantEvicted, wantAdmitted []string) {
			t.Helper()
			synctest.Wait()
			if !slices.Equal(evicted, wantEvicted) || !slices.Equal(admitted, wantAdmitted) {
				t.Fatalf("evicted %v and admitted %v; want %v and %v", evicted, admitted, wantEvicted, wantAdmitted)
			}
			evicted, admitted = nil, nil
		}

		ask("busy")
		ask("young")
		ask("old")
		slots["young"].Idle(time.Now())
		slots["old"].Idle(time.Now().Add(-time.Hour))
		expect(nil, []string{"busy", "young", "old"})

		ask("first")
		expect([]string{"old"}, nil)
		slots["old"].Busy() // it got work before it could be parked
		expect([]string{"young"}, nil)

		ask("second")
		slots["young"].Release()
		expect(nil, []string{"first"})

		slots["busy"].Idle(time.Now())
		slots["busy"].Release()
		expect([]string{"busy"}, []string{"second"})
	})
}

func TestACancelledRequestLeavesTheQueue(t *testing.T) {
	pool := NewPool(1)
	if _, err := pool.Admit(t.Context(), nil, nil); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	if _, err := pool.Admit(ctx, nil, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if running, queued := pool.Load(); running != 1 || queued != 0 {
		t.Errorf("%d running and %d queued", running, queued)
	}
}
