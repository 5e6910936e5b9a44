package docker

import (
	"net/netip"
	"path"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"

	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// addNetworkFiles points the container's resolver at the guest.
//
// Docker sets up even the network "none" through a hook that takes longer than the rest
// of a start. Without it the container has the same empty namespace, but no hosts or
// resolv.conf, so those are mounted from the guest's volume.
func (e *engine) addNetworkFiles(config *container.Config, host *container.HostConfig, guest guestVolume) {
	if e.podman {
		host.DNS, host.ExtraHosts = []netip.Addr{netip.MustParseAddr("127.0.0.1")}, []string{rootfs.Hostname + ":127.0.0.1"}
		return
	}
	config.NetworkDisabled = true
	for _, name := range []string{"hosts", "resolv.conf"} {
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: path.Join(guest.path, name), Target: "/etc/" + name, ReadOnly: true})
	}
}
