// Package daytona is the client of Daytona's v2 API with which package hosted runs sandboxes there.
package daytona

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

const (
	name     = "Daytona"
	pageSize = "200"
	// DefaultImage is our word for the image that Daytona boots when none is named.
	DefaultImage = "default"
	// queueSeconds is how long a start may wait for capacity. Left to itself, it would wait a day.
	queueSeconds = int(hosted.ChangeLimit / time.Second)
)

// Options says which account to use.
type Options struct {
	Key    string
	APIURL string // if empty, Daytona's own
	Region string // if empty, the project's default
}

// Service implements hosted.Service.
type Service struct {
	api    hosted.Client
	region string
}

var _ hosted.Service = (*Service)(nil)

// New returns a client. It does not call the service.
func New(options Options) (*Service, error) {
	address, err := hosted.CheckURL("hosted.daytona.api_url", cmp.Or(options.APIURL, "https://api.daytona.com"))
	return &Service{api: clientOf(address, options.Key), region: options.Region}, err
}

func clientOf(address, token string) hosted.Client {
	return hosted.Client{Service: name, URL: address, Header: http.Header{"Authorization": {"Bearer " + token}}, Key: token}
}

// Describe implements hosted.Service.
func (*Service) Describe() hosted.Description {
	return hosted.Description{
		Name: name, ImageWord: "Daytona image", DefaultImage: DefaultImage, Isolation: "a Daytona sandbox for each phase", OwnPath: true,
	}
}

// lifecycle says what Daytona does to a sandbox by itself.
type lifecycle struct {
	TimeoutSeconds    int    `json:"timeout_seconds"`
	OnTimeout         string `json:"on_timeout"`
	IdleExpirySeconds int    `json:"idle_expiry_seconds"`
	OnIdleTimeout     string `json:"on_idle_timeout,omitempty"`
	WakeOnRequest     bool   `json:"wake_on_request"`
}

// lifecycleOf leaves nothing to the project's defaults, which may delete.
func lifecycleOf(lease time.Duration) lifecycle {
	const never = -1
	return lifecycle{TimeoutSeconds: hosted.LeaseSeconds(lease), OnTimeout: "stop", IdleExpirySeconds: never}
}

type creation struct {
	size
	Name          string            `json:"name"`
	Image         string            `json:"image,omitempty"`
	Region        string            `json:"region_id,omitempty"`
	Architecture  string            `json:"cpu_arch"`
	User          string            `json:"user"`
	Labels        map[string]string `json:"labels"`
	Persistent    bool              `json:"persistent"`
	Network       rules             `json:"network_policy"`
	Lifecycle     lifecycle         `json:"lifecycle_policy"`
	CreateTimeout int               `json:"create_timeout_seconds"`
}

type sandbox struct {
	size
	ID              string            `json:"id"`
	Labels          map[string]string `json:"labels"`
	Status          string            `json:"status"`
	StartPending    bool              `json:"start_pending"`
	Error           string            `json:"error"`
	Persistent      bool              `json:"persistent"`
	Spot            bool              `json:"spot"`
	Lifecycle       lifecycle         `json:"lifecycle_policy"`
	ToolboxProxyURL string            `json:"toolbox_proxy_url"`
}

func (s sandbox) deleted() bool { return s.Status == "deleting" || s.Status == "deleted" }

func (s sandbox) state() hosted.State {
	switch s.Status {
	case "running":
		return hosted.Running
	case "stopped", "paused": // a start discards the memory of one that is paused
		if s.StartPending {
			return hosted.Changing
		}
		return hosted.Stopped
	case "queued", "pending", "assigned", "booting", "pausing", "stopping":
		return hosted.Changing
	}
	return hosted.Gone
}

func (s sandbox) machine() hosted.Machine {
	return hosted.Machine{ID: s.ID, Labels: s.Labels, State: s.state(), Reason: cmp.Or(s.Error, "its status is "+s.Status)}
}

func (s sandbox) flaw() string {
	switch life := s.Lifecycle; {
	case !s.Persistent || s.Spot:
		return "its disk would not last"
	case life.OnTimeout != "stop" && life.OnTimeout != "pause" || life.OnIdleTimeout == "delete":
		return "its lifecycle policy would delete it, with the workspace"
	}
	return ""
}

func pathOf(id string) string { return "/sandboxes/" + url.PathEscape(id) }

// Create implements hosted.Service. A port is reachable only once it is exposed, and we expose none in public.
func (s *Service) Create(ctx context.Context, order hosted.Order) (string, error) {
	ordered, err := sizeOf(order.Limits)
	if err != nil {
		return "", err
	}
	wanted := creation{
		size: ordered, Name: order.Name, Region: s.region, Architecture: "amd64", User: "root", Labels: order.Labels,
		Persistent: true, Network: rules{BlockAll: true}, Lifecycle: lifecycleOf(order.Lease), CreateTimeout: queueSeconds,
	}
	if order.Image != DefaultImage {
		wanted.Image = order.Image
	}
	header := http.Header{"Idempotency-Key": {order.Name}}
	if s.region != "" {
		header.Set("X-Daytona-Region", s.region)
	}
	made, _, err := s.api.Ask[sandbox](ctx, hosted.Call{Method: http.MethodPost, Path: "/sandboxes", Header: header, Body: hosted.JSON(wanted)})
	if fault.Is(err, fault.Invalid) && ordered != (size{}) { // it counts in other units than the user did
		err = fault.New(fault.Invalid, "create a sandbox of %s: %w", ordered.describe(), err).Fix("check that --cpus and --memory are within what the account allows")
	}
	return made.ID, cmp.Or(err, made.checkWithin(ordered))
}

func (s *Service) get(ctx context.Context, id string) (sandbox, error) {
	found, _, err := s.api.Ask[sandbox](ctx, hosted.Call{Method: http.MethodGet, Path: pathOf(id)})
	return found, err
}

// Get implements hosted.Service.
func (s *Service) Get(ctx context.Context, id string) (hosted.Machine, error) {
	found, err := s.get(ctx, id)
	m := found.machine()
	if err != nil || m.State != hosted.Running && m.State != hosted.Stopped {
		return m, err
	}
	network, _, err := s.api.Ask[networkPolicy](ctx, hosted.Call{Method: http.MethodGet, Path: pathOf(id) + "/network-policy"})
	m.Flaw, m.Unready = cmp.Or(network.flaw(), found.flaw()), m.State == hosted.Running && !network.Applied.closed()
	return m, err
}

type page struct {
	Sandboxes  []sandbox `json:"sandboxes"`
	NextCursor string    `json:"next_cursor"`
}

// List implements hosted.Service.
func (s *Service) List(ctx context.Context, label, value string) ([]hosted.Machine, error) {
	query := url.Values{"limit": {pageSize}, "labels": {string(hosted.JSON(map[string]string{label: value}))}}
	return hosted.Pages(func(cursor string) (machines []hosted.Machine, _ string, _ error) {
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		found, _, err := s.api.Ask[page](ctx, hosted.Call{Method: http.MethodGet, Path: "/sandboxes/search?" + query.Encode()})
		for _, item := range found.Sandboxes {
			if !item.deleted() {
				machines = append(machines, item.machine())
			}
		}
		return machines, found.NextCursor, err
	})
}

// Start implements hosted.Service. The lease is the one that Create or Renew last gave, and begins anew.
func (s *Service) Start(ctx context.Context, id string, _ time.Duration) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/start", Body: hosted.JSON(map[string]int{"queue_timeout_seconds": queueSeconds})})
}

// Stop implements hosted.Service.
func (s *Service) Stop(ctx context.Context, id string) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/stop"})
}

// Delete implements hosted.Service.
func (s *Service) Delete(ctx context.Context, id string) error {
	err := s.api.Tell(ctx, hosted.Call{Method: http.MethodDelete, Path: pathOf(id)})
	if err != nil && !fault.Is(err, fault.NotFound) { // an attempt whose answer was lost may have done it
		if found, getErr := s.get(ctx, id); getErr == nil && found.deleted() {
			return nil
		}
	}
	return err
}

// Renew implements hosted.Service.
func (s *Service) Renew(ctx context.Context, id string, lease time.Duration) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPatch, Path: pathOf(id) + "/lifecycle-policy", Body: hosted.JSON(lifecycleOf(lease))})
}
