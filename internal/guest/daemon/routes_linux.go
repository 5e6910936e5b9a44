package daemon

import (
	"github.com/airlock-run/airlock/internal/guest/egress"
	"github.com/airlock-run/airlock/internal/guest/files"
	"github.com/airlock-run/airlock/internal/guest/treesync"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// routes lists everything that the server can ask of the guest.
func (d *daemon) routes() wire.Routes {
	routes := wire.Routes{}
	wire.Configure.Handle(routes, d.configure)
	wire.Dial.HandleStream(routes, dial)
	d.processes.Register(routes)
	treesync.Register(routes)
	files.Service{Workdir: d.workdir, Disk: d.disk}.Register(routes)
	egress.Register(routes, d.options.Proxy)
	return routes
}
