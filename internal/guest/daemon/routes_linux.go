package daemon

import (
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// routes lists everything that the server can ask of the guest.
func (d *daemon) routes() wire.Routes {
	routes := wire.Routes{}
	wire.Configure.Handle(routes, d.configure)
	d.processes.Register(routes)
	return routes
}
