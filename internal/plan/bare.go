package plan

import (
	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
)

// Bare plans a sandbox that has a profile's programs and limits, and nothing else of it.
func (p *Planner) Bare(name string) (Order, error) {
	full, err := p.config.Profile(name)
	if err != nil {
		return Order{}, err
	}
	return p.merge(name, config.Profile{
		Provider: full.Provider, Image: full.Image, Workdir: full.Workdir, Mounts: full.Mounts, Path: full.Path,
		Limits: full.Limits, Setup: config.Setup{Timeout: full.Setup.Timeout, Restricted: true},
	}, api.CreateRequest{})
}
