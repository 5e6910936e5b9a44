package plan

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/netrule"
)

// Model is a checked model route, without its key.
type Model struct {
	api.ModelRoute
	FromProfile bool `json:"from_profile,omitempty"` // the key is the server's
}

// Credential names the route's key among a session's credentials. Its Host is no host, so no other request gets it.
func (m Model) Credential() api.Credential {
	return api.Credential{Name: m.KeyName(), Host: "the " + string(m.Protocol) + " model route"}
}

func profileRoute(profile config.Profile, protocol api.ModelProtocol) (config.ModelRoute, bool) {
	i := slices.IndexFunc(profile.Models, func(route config.ModelRoute) bool { return route.Protocol == protocol })
	if i < 0 {
		return config.ModelRoute{}, false
	}
	return profile.Models[i], true
}

// SetBudget gives a plan a budget that its profile allows. Zero leaves it as it is.
func (p *Planner) SetBudget(caller Caller, plan *Plan, budget float64) error {
	if !(budget >= 0 && budget < 1e9) {
		return invalid("%v is not a usable budget", budget).Fix("give a number of US dollars, such as 5")
	}
	if ceiling := p.config.Profiles[plan.Profile].Budget; !caller.Operator && ceiling > 0 && budget > ceiling {
		return beyond(plan.Profile, "have a larger budget than it sets")
	}
	plan.Budget = cmp.Or(budget, plan.Budget)
	return nil
}

// planModels adds a request's model routes and budget to its order.
func (p *Planner) planModels(caller Caller, profile config.Profile, request api.CreateRequest, order *Order) error {
	plan := &order.Plan
	if err := p.SetBudget(caller, plan, cmp.Or(request.Budget, profile.Budget)); err != nil {
		return err
	}
	for _, route := range request.Models {
		if err := checkRoute(route.Protocol, route.Upstream); err != nil {
			return err
		}
		if slices.ContainsFunc(plan.Models, func(m Model) bool { return m.Protocol == route.Protocol }) || len(route.Models)+len(route.Tools) > maxListLength {
			return invalid("the %s model route is given twice, or is too long", route.Protocol).Fix("give one route for each protocol")
		}
		model, err := p.planModel(caller, plan.Profile, profile, route)
		if err != nil {
			return err
		}
		key := model.Credential()
		key.Value, model.Key = strings.TrimSpace(model.Key), ""
		if err := CheckCredential(key.Name, key.Value); err != nil {
			return err
		}
		plan.Models, order.Secrets.Credentials = append(plan.Models, model), append(order.Secrets.Credentials, key)
	}
	return nil
}

func (p *Planner) planModel(caller Caller, profileName string, profile config.Profile, route api.ModelRoute) (_ Model, err error) {
	own, offered := profileRoute(profile, route.Protocol)
	if !caller.Operator {
		if route.Upstream != "" {
			return Model{}, beyond(profileName, "choose a model's upstream")
		}
		if i := slices.IndexFunc(route.Tools, func(tool string) bool { return !slices.Contains(own.Tools, tool) }); i >= 0 {
			return Model{}, beyond(profileName, "grant a model the tool "+route.Tools[i])
		}
	}
	if route.Key != "" {
		return Model{ModelRoute: route}, p.checkOwnKey(caller, profileName, profile, route.Protocol)
	}

	if !offered || route.Upstream != "" {
		return Model{}, invalid("the %s model route has no key", route.Protocol).Fix("set %s", route.KeyName())
	}
	ceiling := api.ModelRoute{Models: own.Models}
	if i := slices.IndexFunc(route.Models, func(name string) bool { return !ceiling.AllowsModel(name) }); i >= 0 {
		return Model{}, fault.New(fault.Denied, "the profile %q does not offer the model %q", profileName, route.Models[i]).Fix("choose from %s", strings.Join(own.Models, ", "))
	}
	if len(route.Models) == 0 {
		route.Models = own.Models
	}
	if len(route.Tools) == 0 {
		route.Tools = own.Tools
	}
	route.Upstream, route.Bearer = own.Upstream, own.Bearer
	route.Key, err = own.From.Read()
	return Model{ModelRoute: route, FromProfile: true}, err
}

// checkOwnKey treats a route with the caller's own key as the way out to the vendor that it is.
func (p *Planner) checkOwnKey(caller Caller, profileName string, profile config.Profile, protocol api.ModelProtocol) error {
	if own, offered := profileRoute(profile, protocol); offered && own.Upstream == "" {
		return nil
	}
	vendor, _ := url.Parse(protocol.Vendor())
	return p.CheckAgentRules(caller, profileName, []string{vendor.Host + ":443"})
}

// checkRoute does not echo the upstream, which may hold a password.
func checkRoute(protocol api.ModelProtocol, upstream string) error {
	if protocol.Vendor() == "" {
		return invalid("%.40q is not a model protocol", protocol).Fix("choose anthropic or openai")
	}
	parsed, ok := netrule.WebURL(cmp.Or(upstream, protocol.Vendor()))
	if !ok || parsed.User != nil {
		return invalid("the upstream of the %s model route is not a plain http or https URL", protocol).Fix("write one such as %s", protocol.Vendor())
	}
	return nil
}

func checkPrices(prices map[string]api.ModelPrice) error {
	for name, price := range prices {
		amounts := []float64{price.Input, price.Output, price.CacheRead, price.CacheWrite}
		if !(slices.Min(amounts) >= 0) || math.IsInf(slices.Max(amounts), 1) {
			return invalid("the price of %q is below zero or not finite", name).Fix("give dollars for a million tokens")
		}
	}
	return nil
}
