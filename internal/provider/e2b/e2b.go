// Package e2b is the client of E2B's API with which package hosted runs sandboxes there.
package e2b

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
	name          = "E2B"
	defaultDomain = "e2b.app"
	pageSize      = "100"
)

// DefaultImage is the template of sessions that name none.
const DefaultImage = "base"

// Options says which account to use.
type Options struct {
	Key        string
	APIURL     string // if empty, E2B's own
	SandboxURL string // one address for all sandboxes; if empty, each has its own
}

// Service implements hosted.Service.
type Service struct {
	api        hosted.Client
	sandboxURL string
}

var _ hosted.Service = (*Service)(nil)

// New returns a client. It does not call the service.
func New(options Options) (_ *Service, err error) {
	s := &Service{api: hosted.Client{Service: name, Header: http.Header{"X-Api-Key": {options.Key}}, Key: options.Key}}
	s.api.URL, err = hosted.CheckURL("hosted.e2b.api_url", cmp.Or(options.APIURL, "https://api."+defaultDomain))
	if err == nil && options.SandboxURL != "" {
		s.sandboxURL, err = hosted.CheckURL("hosted.e2b.sandbox_url", options.SandboxURL)
	}
	return s, err
}

// Describe implements hosted.Service.
func (*Service) Describe() hosted.Description {
	return hosted.Description{
		Name: name, ImageWord: "template", DefaultImage: DefaultImage, Isolation: "an E2B sandbox for each phase",
		Size: "a sandbox on E2B has the size of its template", SizeFix: "choose a template of the right size with --image",
	}
}

type network struct {
	AllowPublicTraffic *bool    `json:"allowPublicTraffic"`
	AllowOut           []string `json:"allowOut,omitempty"`
}

type creation struct {
	TemplateID      string            `json:"templateID"`
	Timeout         int               `json:"timeout"`
	Metadata        map[string]string `json:"metadata"`
	Internet        bool              `json:"allow_internet_access"`
	Network         network           `json:"network"`
	AutoPause       bool              `json:"autoPause"`
	AutoPauseMemory bool              `json:"autoPauseMemory"`
}

type timeout struct {
	Seconds int   `json:"timeout"`
	Memory  *bool `json:"memory,omitempty"`
}

func timeoutOf(lease time.Duration) timeout { return timeout{Seconds: hosted.LeaseSeconds(lease)} }

type detail struct {
	SandboxID string            `json:"sandboxID"`
	State     string            `json:"state"`
	Metadata  map[string]string `json:"metadata"`
	Internet  *bool             `json:"allowInternetAccess"`
	Network   network           `json:"network"`
	Retention *int64            `json:"pausedRetentionSeconds"`
	Lifecycle struct {
		OnTimeout string `json:"onTimeout"`
	} `json:"lifecycle"`
}

func (d detail) machine() hosted.Machine {
	m := hosted.Machine{ID: d.SandboxID, Labels: d.Metadata}
	switch d.State {
	case "running":
		m.State = hosted.Running
	case "paused":
		m.State = hosted.Stopped
	default:
		m.State, m.Reason = hosted.Gone, "its state is "+d.State
	}
	return m
}

// flaw takes silence for the default, which is open.
func (d detail) flaw() string {
	switch {
	case d.Internet == nil || *d.Internet || len(d.Network.AllowOut) > 0:
		return "its network is not turned off"
	case d.Network.AllowPublicTraffic == nil || *d.Network.AllowPublicTraffic:
		return "its ports are public"
	case d.Lifecycle.OnTimeout != "pause":
		return "it would be deleted, with the workspace, at its timeout"
	case d.Retention != nil:
		return "it would be deleted, with the workspace, at the end of its paused retention"
	}
	return ""
}

func pathOf(id string) string { return "/sandboxes/" + url.PathEscape(id) }

// Create implements hosted.Service.
func (s *Service) Create(ctx context.Context, order hosted.Order) (string, error) {
	made, _, err := s.api.Ask[detail](ctx, hosted.Call{
		Method: http.MethodPost, Path: "/v2/sandboxes", Header: http.Header{"Idempotency-Key": {order.Name}},
		Body: hosted.JSON(creation{
			TemplateID: order.Image, Timeout: hosted.LeaseSeconds(order.Lease), Metadata: order.Labels,
			Network: network{AllowPublicTraffic: new(false)}, AutoPause: true,
		}),
	})
	return made.SandboxID, err
}

// Get implements hosted.Service.
func (s *Service) Get(ctx context.Context, id string) (hosted.Machine, error) {
	found, _, err := s.api.Ask[detail](ctx, hosted.Call{Method: http.MethodGet, Path: pathOf(id)})
	m := found.machine()
	m.Flaw = found.flaw()
	return m, err
}

// List implements hosted.Service.
func (s *Service) List(ctx context.Context, label, value string) ([]hosted.Machine, error) {
	query := url.Values{"state": {"running,paused"}, "limit": {pageSize}, "metadata": {url.Values{url.PathEscape(label): {url.PathEscape(value)}}.Encode()}}
	return hosted.Pages(func(cursor string) (machines []hosted.Machine, _ string, _ error) {
		if cursor != "" {
			query.Set("nextToken", cursor)
		}
		page, header, err := s.api.Ask[[]detail](ctx, hosted.Call{Method: http.MethodGet, Path: "/v2/sandboxes?" + query.Encode()})
		for _, found := range page {
			machines = append(machines, found.machine())
		}
		return machines, header.Get("X-Next-Token"), err
	})
}

// Start implements hosted.Service.
func (s *Service) Start(ctx context.Context, id string, lease time.Duration) error {
	request := timeoutOf(lease)
	_, err := s.connect(ctx, id, request)
	if fault.Is(err, fault.Conflict) { // one that was paused while its daemon hung comes back only from its disk
		request.Memory = new(false)
		_, err = s.connect(ctx, id, request)
	}
	return err
}

// Stop implements hosted.Service.
func (s *Service) Stop(ctx context.Context, id string) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/pause", Body: []byte(`{"memory":false}`)})
}

// Delete implements hosted.Service.
func (s *Service) Delete(ctx context.Context, id string) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodDelete, Path: pathOf(id)})
}

// Renew implements hosted.Service.
func (s *Service) Renew(ctx context.Context, id string, lease time.Duration) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/timeout", Body: hosted.JSON(timeoutOf(lease))})
}
