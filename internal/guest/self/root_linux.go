package self

import "golang.org/x/sys/unix"

var rootWithheld bool

// WithholdRoot makes a guest that is root act only as the user. It comes before any call is served.
func WithholdRoot() { rootWithheld = true }

// OffersRoot reports whether the server may ask for root's commands and access to files.
func OffersRoot() bool { return Root() && !rootWithheld }

// AsRoot is Blocking with the guest's own access to files, where it offers that.
func AsRoot(work func() error) error {
	if rootWithheld {
		return AsUser(work)
	}
	return Blocking(work)
}

// ForUser is AsUser with root's access to files, where the guest has that. The user still owns new ones.
func ForUser(work func() error) error {
	if !SeparateUser() || rootWithheld {
		return AsUser(work)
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
