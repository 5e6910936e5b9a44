package self

import "golang.org/x/sys/unix"

// ForUser is AsUser with root's access to files, where the guest has that. The user still owns new ones.
func ForUser(work func() error) error {
	if !SeparateUser() {
		return Blocking(work)
	}
	return AsUser(func() error {
		// Taking the user's id cleared this thread's file capabilities, but it may raise them again.
		header, sets := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		if err := unix.Capget(&header, &sets[0]); err != nil {
			return err
		}
		sets[0].Effective = sets[0].Permitted
		if err := unix.Capset(&header, &sets[0]); err != nil {
			return err
		}
		return work()
	})
}
