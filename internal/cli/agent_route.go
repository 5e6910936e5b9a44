package cli

import (
	"cmp"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway/model"
)

// addRoute sees to it that a request has a route that the agent can use, whose key is tried before setup.
func (r *agentRun) addRoute(ctx context.Context, a *app, c *client.Client, request *api.CreateRequest) error {
	i := slices.IndexFunc(request.Models, func(route api.ModelRoute) bool { return slices.Contains(r.agent.Protocols, route.Protocol) })
	if i < 0 {
		route, err := r.chooseRoute(ctx, a, c, cmp.Or(request.Profile, config.DefaultProfile))
		if err != nil {
			return err
		}
		i, request.Models = len(request.Models), append(request.Models, route)
	}
	request.Models[i].Tools, request.Models[i].Verify = r.session.modelTools, true
	return nil
}

// chooseRoute prefers the user's own key to the profile's, but sends it to no remote server unasked.
func (r *agentRun) chooseRoute(ctx context.Context, a *app, c *client.Client, profile string) (api.ModelRoute, error) {
	var keys []string
	for _, protocol := range r.agent.Protocols {
		route := ownRoute(protocol, "")
		if route.Key != "" && a.remoteName() == "" {
			return route, nil
		}
		keys = append(keys, route.KeyName())
	}
	catalog, err := c.Catalog(ctx)
	if err != nil {
		return api.ModelRoute{}, err
	}
	i := slices.IndexFunc(catalog.Profiles, func(p api.Profile) bool { return p.Name == profile })
	for _, protocol := range r.agent.Protocols {
		if i < 0 || slices.Contains(catalog.Profiles[i].Models, protocol) { // the server says best that there is no such profile
			return api.ModelRoute{Protocol: protocol}, nil
		}
	}
	if a.remoteName() != "" {
		return api.ModelRoute{}, fault.New(fault.Invalid, "the profile %q of %s has no model route for %s", profile, a.remoteName(), r.agent.Name).
			Fix("choose another profile, or send that server your %s with --model-route %s", keys[0], r.agent.Protocols[0])
	}
	return api.ModelRoute{}, fault.New(fault.Invalid, "%s needs an API key, and %s is not set", r.agent.Name, strings.Join(keys, " or ")).
		Fix("export it; the sandbox never sees it. A subscription's login does not work here")
}

// ownRoute reads the variables that the protocol's SDKs read. A key that is set
// beside a base URL is meant for that address, and must not go to the vendor.
func ownRoute(protocol api.ModelProtocol, upstream string) api.ModelRoute {
	route := api.ModelRoute{Protocol: protocol, Upstream: upstream}
	if route.Key = os.Getenv(route.KeyName()); route.Key == "" && protocol == api.Anthropic {
		bearer := api.ModelRoute{Protocol: protocol, Upstream: upstream, Bearer: true}
		if bearer.Key = os.Getenv(bearer.KeyName()); bearer.Key != "" {
			route = bearer
		}
	}
	if own := os.Getenv(model.BaseURLVariable(protocol)); route.Key != "" && strings.TrimRight(own, "/") != protocol.Vendor() {
		route.Upstream = cmp.Or(upstream, own)
	}
	return route
}

// isKey reports whether a variable holds the key of a route that the agent can use.
func (r *agentRun) isKey(name string) bool {
	return slices.ContainsFunc(r.agent.Protocols, func(protocol api.ModelProtocol) bool {
		return name == api.ModelRoute{Protocol: protocol}.KeyName() || name == api.ModelRoute{Protocol: protocol, Bearer: true}.KeyName()
	})
}
