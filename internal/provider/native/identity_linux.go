package native

import (
	"fmt"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/boot"
)

const (
	userID = 1000 // and its group's
	// A root server's sandboxes use these ids of the host. They lie above what
	// useradd and systemd hand out, and below 2^31, which some programs mishandle.
	firstHostID = 0x7A110000
	hostIDs     = 1 << 16
)

// identity is how a sandbox's ids map to the host's.
type identity struct {
	// shift is the host's id for the sandbox's root. It is zero where the
	// sandbox has a single id, the server's own.
	shift int
	err   error // why there is no safe mapping
}

func currentIdentity() identity {
	if os.Geteuid() != 0 {
		return identity{}
	}
	ranges, _ := os.ReadFile("/proc/self/uid_map")
	hostRoot := false
	for line := range strings.Lines(string(ranges)) {
		var inside, outside, count int64
		_, _ = fmt.Sscan(line, &inside, &outside, &count)
		if inside <= firstHostID && inside+count >= firstHostID+hostIDs {
			return identity{shift: firstHostID}
		}
		hostRoot = hostRoot || inside == 0 && outside == 0
	}
	if hostRoot {
		return identity{err: fault.New(fault.Unsupported, "the server is the host's root, in a user namespace with no ids to spare for sandboxes").
			Fix("run it as an ordinary user")}
	}
	return identity{} // root of a container, and an ordinary user outside
}

// attributes returns how to start a guest in new namespaces, as the user or as root.
func (i identity) attributes(root bool) *syscall.SysProcAttr {
	id := userID
	attr := &syscall.SysProcAttr{
		Setsid: true,
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
			unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
		AmbientCaps: boot.Capabilities,
	}
	if root {
		id, attr.AmbientCaps = 0, nil
	}
	if i.shift == 0 {
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}}
		return attr
	}
	attr.UidMappings = []syscall.SysProcIDMap{{HostID: i.shift, Size: hostIDs}}
	attr.GidMappings, attr.GidMappingsEnableSetgroups = attr.UidMappings, true
	attr.Credential = &syscall.Credential{Uid: uint32(id), Gid: uint32(id)}
	return attr
}

// owner is a user and group of the host that a mount shows as the sandbox's user.
// The zero value with everyone set shows each id of the host as the same id of the sandbox.
type owner struct {
	uid, gid int
	everyone bool
}

// remap changes the owners that a detached mount shows. Only root can.
func (p *Provider) remap(mount int, o owner) error {
	namespace, err := p.namespaceFor(o)
	if err != nil {
		return err
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(namespace.Fd())}
	return os.NewSyscallError("idmap", unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr))
}

// namespaceFor returns a user namespace, which is how the kernel takes a mapping.
// Making one takes a process: a guest that is never sent its spec.
func (p *Provider) namespaceFor(o owner) (*os.File, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if namespace := p.owners[o]; namespace != nil {
		return namespace, nil
	}
	attr := p.ids.attributes(true)
	attr.Cloneflags, attr.Credential = unix.CLONE_NEWUSER|unix.CLONE_NEWPID, nil
	if !o.everyone {
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: o.uid, HostID: p.ids.shift + userID, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: o.gid, HostID: p.ids.shift + userID, Size: 1}}
	}
	// Without capabilities it fails to boot, but says so only after the spec.
	child, err := p.guest.start("idmap", attr, nil, nil)
	if err != nil {
		return nil, err
	}
	defer child.control.Close()
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", child.pid))
	_ = child.kill()
	child.wait()
	if err == nil {
		p.owners[o] = namespace
	}
	return namespace, err
}
