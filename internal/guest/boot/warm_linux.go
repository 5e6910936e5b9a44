package boot

import (
	"encoding/json"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/guest/wire"
)

// warmUp does, until the spec comes, what would otherwise slow the first of each kind of call.
func warmUp() {
	for _, exercise := range []func(){
		func() {
			_ = json.Unmarshal([]byte(`{"Trees":[{}],"Binds":[{}],"Overlays":[{"Lower":[{}]}]}`), new(Spec))
		},
		func() { _, _ = json.Marshal(Report{}) },
		func() { runtime.LockOSThread(); runtime.UnlockOSThread() }, // the first time starts a thread
		wire.Configure.Rehearse,
		wire.EgressEnable.Rehearse,
		wire.Run.Rehearse,
	} {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: ControlFD, Events: unix.POLLIN}}, 0); ready > 0 {
			return
		}
		exercise()
	}
}
