package e2bapi

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/session"
)

const (
	// daemonVersion is the oldest version of E2B's daemon with which the SDKs use every feature.
	daemonVersion = "0.6.4"
	maxKeys       = 64
)

// everyone sees every session.
var everyone = plan.Caller{Admin: true}

// settings is what a session lacks of being an E2B sandbox. Its JSON is a stored format.
type settings struct {
	Template   string  `json:"template"`
	Internet   *bool   `json:"internet,omitempty"`
	Network    network `json:"network,omitzero"`
	AutoResume bool    `json:"auto_resume,omitempty"`
	Retention  *int64  `json:"retention,omitempty"` // the seconds that were asked for, if any
	// Keys are the ids of the latest API keys for which tokens of the sandbox were made.
	Keys []string `json:"keys"`
}

const stored session.Note[settings] = "e2b"

// sandbox is a session that was made through this door.
type sandbox struct {
	*session.Session
	load    sync.Once
	current atomic.Pointer[settings] // nil if the session is not one

	changing sync.Mutex // held across a change of the settings

	mu       sync.Mutex
	commands map[string]processConfig // by process id; only what its argv does not tell
	samples  []metric
	cpuTime  float64 // at the latest sample
}

// sandboxOf returns nil for a session that the SDKs must not see.
func sandboxOf(s *session.Session) *sandbox {
	box := s.Local[sandbox]()
	box.load.Do(func() {
		box.Session, box.commands = s, map[string]processConfig{}
		if found, err := stored.Get(s); err == nil && found.Template != "" {
			box.current.Store(&found)
		}
	})
	if box.current.Load() == nil || !slices.Contains([]api.State{api.StateReady, api.StateRunning, api.StateFrozen, api.StateParked}, s.Info().State) {
		return nil
	}
	return box
}

func (s *sandbox) settings() settings { return *s.current.Load() }

func (s *sandbox) change(ctx context.Context, change func(*settings) error) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	next := s.settings()
	if err := change(&next); err != nil {
		return err
	}
	s.current.Store(&next)
	return stored.Set(ctx, s.Session, next)
}

func (d *Door) isPublic(s *sandbox) bool {
	wish := s.settings().Network.AllowPublicTraffic
	return (wish == nil || *wish) && d.Config.Profiles[s.Info().Profile].PublicTraffic
}

// identity is what every description of a sandbox has.
type identity struct {
	size
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	Domain      string `json:"domain"`
}

func (c *call) identity(s *sandbox) identity {
	template := s.settings().Template
	return identity{size: sizeOf(s.Info().Limits), SandboxID: s.ID(), TemplateID: template, Alias: template, ClientID: "airlock", EnvdVersion: daemonVersion, Domain: c.domain()}
}

// domain returns the name below which sandboxes' ports are. Names below localhost need no DNS.
func (c *call) domain() string {
	if c.Config.E2B.Domain != "" {
		return c.Config.E2B.Domain
	}
	if address, err := netip.ParseAddrPort(c.request.Host); err == nil && address.Addr().IsLoopback() {
		_, port, _ := net.SplitHostPort(c.request.Host)
		return "localhost:" + port
	}
	return c.request.Host
}

// handle lets a client use a sandbox.
type handle struct {
	identity
	EnvdAccessToken    string `json:"envdAccessToken"`
	TrafficAccessToken string `json:"trafficAccessToken"`
}

func (c *call) handle(s *sandbox) (_ handle, err error) {
	if !slices.Contains(s.settings().Keys, c.key.ID) {
		err = s.change(c.ctx, func(next *settings) error {
			next.Keys = append([]string{c.key.ID}, next.Keys[:min(len(next.Keys), maxKeys-1)]...)
			return nil
		})
	}
	return handle{c.identity(s), c.sandboxToken(forAccess, s.ID(), c.key.ID), c.sandboxToken(forTraffic, s.ID(), c.key.ID)}, err
}

type detail struct {
	identity
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	ExpiresAt    *time.Time        `json:"expiresAt"`
	Retention    *int64            `json:"pausedRetentionSeconds"`
	DiskSizeMB   int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	VolumeMounts [0]struct{}       `json:"volumeMounts"`
	Internet     *bool             `json:"allowInternetAccess,omitempty"`
	Network      network           `json:"network"`
	Lifecycle    struct {
		OnTimeout  string `json:"onTimeout"`
		AutoResume bool   `json:"autoResume"`
	} `json:"lifecycle"`
}

func (c *call) detail(s *sandbox) detail {
	info, term, settings := s.Info(), s.Term(), s.settings()
	d := detail{
		identity: c.identity(s), State: s.state(), StartedAt: info.CreatedAt.UTC(), EndAt: term.Until.UTC(),
		Retention: settings.Retention, DiskSizeMB: int64(info.Limits.Disk >> 20),
		Metadata: info.Labels, Internet: settings.Internet, Network: settings.Network,
	}
	if term.Paused && !info.ExpiresAt.IsZero() {
		d.ExpiresAt = new(info.ExpiresAt.UTC())
	}
	d.Network.AllowPublicTraffic, d.Network.ExposeLocalhostPorts = new(c.isPublic(s)), new(true)
	d.Lifecycle.OnTimeout, d.Lifecycle.AutoResume = "pause", settings.AutoResume
	if term.Then == session.Removal {
		d.Lifecycle.OnTimeout = "kill"
	}
	return d
}

func (s *sandbox) state() string {
	if s.Term().Paused {
		return "paused"
	}
	return "running"
}
