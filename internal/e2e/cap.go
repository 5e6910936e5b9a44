//go:build linux

package e2e

import "golang.org/x/sys/unix"

// CapServerMemory makes the home's running server die if it allocates more than limit bytes.
func (h *Home) CapServerMemory(limit uint64) {
	h.t.Helper()
	pid := h.ServerPid()
	if pid == 0 {
		h.t.Fatal("no server is running")
	}
	h.check(unix.Prlimit(pid, unix.RLIMIT_DATA, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	h.t.Cleanup(func() {
		if h.ServerPid() != pid {
			h.t.Errorf("the server did not last under a cap of %d MiB", limit>>20)
		}
	})
}
