package pod

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A block shows as silence, so several attempts go out, in case one is merely lost.
	reachAttempts = 3
	attemptGap    = 50 * time.Millisecond
	reachSilence  = 300 * time.Millisecond
	reachStep     = 2 * time.Millisecond
)

// refusals are the ways in which a network says no. Any other error proves nothing.
var refusals = []unix.Errno{unix.ECONNREFUSED, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.EPERM, unix.EACCES, unix.ETIMEDOUT}

// reach reports whether a TCP connection to any of the addresses succeeds. It asks the
// kernel after each wait: net.Dial's timeout can beat a success on a starved CPU.
func reach(addresses []string) (bool, error) {
	var attempts []int
	defer func() {
		for _, fd := range attempts {
			_ = unix.Close(fd)
		}
	}()
	for round := 1; round <= reachAttempts; round++ {
		for _, address := range addresses {
			fd, err := beginConnect(address)
			if fd >= 0 {
				attempts = append(attempts, fd)
			}
			if errno, _ := errors.AsType[unix.Errno](err); err != nil && errno != unix.EINPROGRESS && !slices.Contains(refusals, errno) {
				return false, fmt.Errorf("connect to %s: %w", address, err)
			}
		}
		patience := attemptGap
		if round == reachAttempts {
			patience = reachSilence
		}
		for deadline, last := time.Now().Add(patience), false; !last; time.Sleep(reachStep) {
			if last = time.Now().After(deadline); slices.ContainsFunc(attempts, connected) {
				return true, nil
			}
		}
	}
	return false, nil
}

func beginConnect(address string) (fd int, err error) {
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		return -1, err
	}
	family, target := unix.AF_INET6, unix.Sockaddr(&unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())})
	if to.Addr().Is4() {
		family, target = unix.AF_INET, &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	if fd, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0); err != nil {
		return -1, errors.New(err.Error()) // whatever its number, this is not the network's refusal
	}
	return fd, unix.Connect(fd, target)
}

func connected(fd int) bool {
	_, err := unix.Getpeername(fd)
	return err == nil
}
