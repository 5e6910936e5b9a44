package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/netrule"
)

const minDiskCap api.Size = 1 << 20

// New checks a server's settings, and returns the planner for them. known
// names the providers of this build.
func New(settings *config.Config, known []string) (*Planner, error) {
	p := &Planner{config: settings, providers: known}
	if err := p.readAllowlists(known); err != nil {
		return nil, err
	}
	for _, name := range settings.Waive {
		if !slices.Contains(waivable, api.ControlName(name)) {
			return nil, invalid("waive names %q, which is not a control that can be waived", name).Fix("choose from cpu, memory, pids and disk")
		}
	}
	pool, retention := settings.Pool, settings.Retention
	for name, positive := range map[string]bool{
		"pool.max_running": pool.MaxRunning > 0, "pool.idle": pool.Idle > 0, "pool.grace": pool.Grace > 0, "pool.settle": pool.Settle > 0,
		"retention.ttl": retention.TTL > 0, "retention.sweep": retention.Sweep > 0,
	} {
		if !positive {
			return nil, invalid("the setting %s must be above zero", name).Fix("raise it, or remove it for the default")
		}
	}
	if retention.UnusedContent.Std() < 30*time.Second {
		return nil, invalid("retention.unused_content is under 30s, so files could go before their session has named them").Fix("raise it, or remove it for the default")
	}
	if retention.DiskCap < minDiskCap {
		return nil, invalid("retention.disk_cap is only %d bytes, so every parked session without changes would be removed", retention.DiskCap).
			Fix("give at least %s, with its unit", minDiskCap)
	}
	if err := checkPrices(settings.Prices); err != nil {
		return nil, err
	}
	for name := range settings.Quota.Providers {
		if !slices.Contains(known, name) {
			return nil, invalid("quota.providers names %q, which is unknown", name).Fix("choose from %s", strings.Join(known, ", "))
		}
	}
	for _, name := range settings.ProfileNames() {
		if err := p.checkProfile(name); err != nil {
			return nil, invalid("profile %q: %s", name, fault.Describe(err)).
				Fix("correct the profile, default_provider, default_image or the allowlists")
		}
	}
	return p, nil
}

func (p *Planner) readAllowlists(known []string) error {
	for setting, list := range map[string][]string{"providers": p.config.Providers, "images": p.config.Images} {
		if list != nil && len(list) == 0 {
			return invalid("the allowlist of %s is empty, so nothing could run", setting).
				Fix("name at least one in the setting %s or in AIRLOCK_%s", setting, strings.ToUpper(setting))
		}
	}
	for _, name := range p.config.Providers {
		if !slices.Contains(known, name) {
			return invalid("the allowlist of providers names %q, which is unknown", name).Fix("choose from %s", strings.Join(known, ", "))
		}
	}
	if p.config.Providers != nil {
		p.providers = p.config.Providers
	}
	if p.config.Images != nil {
		images, err := imageref.ParseAllowlist(p.config.Images)
		if err != nil {
			return fmt.Errorf("the allowlist of images: %w", err)
		}
		p.images = &images
	}
	return nil
}

func (p *Planner) checkProfile(name string) error {
	profile, err := p.config.Profile(name)
	if err != nil {
		return err
	}
	_, err = p.merge(name, profile, api.CreateRequest{})
	_, ceilingErr := netrule.ParseAll(profile.Agent.MayAllow)
	err = cmp.Or(err, ceilingErr, p.SetBudget(Operator, new(Plan), profile.Budget))
	for variable, source := range profile.Setup.Secrets {
		err = cmp.Or(err, checkVariableName(variable), source.Check())
	}
	for _, credential := range profile.Credentials {
		_, _, hostErr := netrule.ParseCredentialHost(credential.Host)
		err = cmp.Or(err, checkVariableName(credential.Name), hostErr, credential.From.Check())
	}
	for _, route := range profile.Models {
		err = cmp.Or(err, checkRoute(route.Protocol, route.Upstream), route.From.Check())
	}
	return err
}

// Providers lists the providers that sessions may use.
func (p *Planner) Providers() []string { return p.providers }

// Images lists the patterns of the images that sessions may use. It is nil if they may use any.
func (p *Planner) Images() []string {
	if p.images == nil {
		return nil
	}
	return p.images.Patterns()
}

// AllowProvider gives the reason why a provider may not be used, if there is one.
func (p *Planner) AllowProvider(name string) error {
	if slices.Contains(p.providers, name) {
		return nil
	}
	return fault.New(fault.Denied, "this server does not offer the provider %q", name).Fix("choose from %s", strings.Join(p.providers, ", "))
}

// AllowImage returns an image's normal spelling, or the reason why it may not be used.
func (p *Planner) AllowImage(text string) (string, error) {
	ref, err := imageref.Parse(text)
	if err != nil {
		return "", err
	}
	if p.images != nil && !p.images.Allows(ref) {
		return "", fault.New(fault.Denied, "this server does not allow the image %s", ref).Fix("choose from %s", strings.Join(p.Images(), ", "))
	}
	return ref.String(), nil
}
