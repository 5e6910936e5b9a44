package cgroup

import (
	"context"
	"crypto/rand"
	"os"
	"runtime"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestSignalsDoNotFailALimit(t *testing.T) {
	testenv.Root(t)
	name := "airlock-test-" + rand.Text()
	group := Detect(name, "").Group(name)
	if group.Unified || group.Dirs[memory] == "" {
		testenv.Missing(t, "cgroup v1")
	}
	defer func() { testenv.Check(t, group.Remove(context.Background())) }()
	testenv.Check(t, os.Mkdir(group.Dirs[memory], 0o755))

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := unix.Gettid()
	var signaller sync.WaitGroup
	defer signaller.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	signaller.Go(func() {
		for sent := 0; sent < 100_000 && ctx.Err() == nil; sent++ {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGCHLD)
		}
		stop()
	})
	for ended := false; !ended; ended = ctx.Err() != nil {
		testenv.Check(t, group.Limit(api.Limits{Memory: 1 << 30}))
	}
	testenv.Same(t, 1<<30, group.number(memory, "memory.limit_in_bytes", ""))
}
