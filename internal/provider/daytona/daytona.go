// Package daytona is the client of Daytona's API with which package hosted runs sandboxes there.
package daytona

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

const (
	name     = "Daytona"
	pageSize = "100"
	never    = -1 // as an interval
)

// Options says which account to use.
type Options struct {
	Key    string
	APIURL string // if empty, Daytona's own
	Target string // a region; if empty, the organization's default
}

// Service implements hosted.Service.
type Service struct {
	api    hosted.Client
	target string
}

var _ hosted.Service = (*Service)(nil)

// New returns a client. It does not call the service.
func New(options Options) (*Service, error) {
	address, err := hosted.CheckURL("hosted.daytona.api_url", cmp.Or(options.APIURL, "https://app.daytona.io/api"))
	header := http.Header{"Authorization": {"Bearer " + options.Key}}
	return &Service{api: hosted.Client{Service: name, URL: address, Header: header, Key: options.Key}, target: options.Target}, err
}

// Describe implements hosted.Service.
func (*Service) Describe() hosted.Description {
	return hosted.Description{Name: name, ImageWord: "snapshot", DefaultImage: "daytona-medium", Isolation: "a Daytona sandbox for each phase", OwnPath: true}
}

// policy is what we ask of a sandbox, and then read back.
type policy struct {
	Public             bool `json:"public"`
	NetworkBlockAll    bool `json:"networkBlockAll"`
	AutoStopInterval   int  `json:"autoStopInterval"` // in minutes
	AutoDeleteInterval int  `json:"autoDeleteInterval"`
}

// creation names no resources, which a snapshot has and Daytona refuses beside one.
type creation struct {
	policy
	Name     string            `json:"name"`
	Snapshot string            `json:"snapshot"`
	Target   string            `json:"target,omitempty"`
	Labels   map[string]string `json:"labels"`
}

type sandbox struct {
	policy
	ID               string            `json:"id"`
	Labels           map[string]string `json:"labels"`
	State            string            `json:"state"`
	DesiredState     string            `json:"desiredState"`
	ErrorReason      string            `json:"errorReason"`
	NetworkAllowList string            `json:"networkAllowList"`
	DomainAllowList  string            `json:"domainAllowList"`
	AutoDestroyAt    string            `json:"autoDestroyAt"`
	ToolboxProxyURL  string            `json:"toolboxProxyUrl"`
}

func (s sandbox) deleted() bool {
	return s.DesiredState == "destroyed" || s.State == "destroying" || s.State == "destroyed"
}

func (s sandbox) state() hosted.State {
	if s.deleted() {
		return hosted.Gone
	}
	// A call changes the desired state at once, and the state when a runner gets to it.
	switch wanted := s.DesiredState; s.State {
	case "started":
		if wanted == "stopped" || wanted == "paused" {
			return hosted.Changing
		}
		return hosted.Running
	case "stopped", "paused", "archived", "archiving":
		if wanted == "started" {
			return hosted.Changing
		}
		return hosted.Stopped
	case "unknown": // also that of a sandbox that no runner has seen yet
		if wanted == "started" {
			return hosted.Changing
		}
	case "creating", "restoring", "starting", "stopping", "pending_build", "building_snapshot", "pulling_snapshot",
		"resizing", "snapshotting", "forking", "pausing", "resuming":
		return hosted.Changing
	}
	return hosted.Gone
}

func (s sandbox) machine() hosted.Machine {
	return hosted.Machine{ID: s.ID, Labels: s.Labels, State: s.state(), Reason: cmp.Or(s.ErrorReason, "its state is "+s.State)}
}

func (s sandbox) flaw() string {
	switch {
	case !s.NetworkBlockAll || s.NetworkAllowList != "" || s.DomainAllowList != "":
		return "its network is not blocked"
	case s.Public:
		return "its ports are public"
	case s.AutoDeleteInterval >= 0 || s.AutoDestroyAt != "":
		return "it would be deleted, with the workspace, by its auto-delete interval or its time to live"
	}
	return ""
}

func pathOf(id string) string { return "/sandbox/" + url.PathEscape(id) }

// Create implements hosted.Service.
func (s *Service) Create(ctx context.Context, order hosted.Order) (string, error) {
	made, _, err := hosted.Ask[sandbox](ctx, s.api, hosted.Call{Method: http.MethodPost, Path: "/sandbox", Body: hosted.JSON(creation{
		policy: policy{NetworkBlockAll: true, AutoStopInterval: int(math.Ceil(order.Lease.Minutes())), AutoDeleteInterval: never},
		Name:   order.Name, Snapshot: order.Image, Target: s.target, Labels: order.Labels,
	})})
	if fault.Is(err, fault.Conflict) { // names are unique, so an attempt whose answer was lost may have made it
		if first, getErr := s.get(ctx, order.Name); getErr == nil {
			return first.ID, nil
		}
	}
	return made.ID, err
}

func (s *Service) get(ctx context.Context, idOrName string) (sandbox, error) {
	found, _, err := hosted.Ask[sandbox](ctx, s.api, hosted.Call{Method: http.MethodGet, Path: pathOf(idOrName)})
	return found, err
}

// Get implements hosted.Service.
func (s *Service) Get(ctx context.Context, id string) (hosted.Machine, error) {
	found, err := s.get(ctx, id)
	m := found.machine()
	m.Flaw = found.flaw()
	return m, err
}

type page struct {
	Items      []sandbox `json:"items"`
	NextCursor string    `json:"nextCursor"`
}

// List implements hosted.Service.
func (s *Service) List(ctx context.Context, label, value string) ([]hosted.Machine, error) {
	query := url.Values{"limit": {pageSize}, "labels": {string(hosted.JSON(map[string]string{label: value}))}}
	return hosted.Pages(func(cursor string) (machines []hosted.Machine, _ string, _ error) {
		if cursor != "" {
			query.Set("cursor", cursor)
		}
		found, _, err := hosted.Ask[page](ctx, s.api, hosted.Call{Method: http.MethodGet, Path: "/sandbox?" + query.Encode()})
		for _, item := range found.Items {
			if !item.deleted() {
				machines = append(machines, item.machine())
			}
		}
		return machines, found.NextCursor, err
	})
}

// Start implements hosted.Service. The lease is the one that Create gave.
func (s *Service) Start(ctx context.Context, id string, _ time.Duration) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/start"})
}

// Stop implements hosted.Service.
func (s *Service) Stop(ctx context.Context, id string) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/stop"})
}

// Delete implements hosted.Service.
func (s *Service) Delete(ctx context.Context, id string) error {
	err := s.api.Tell(ctx, hosted.Call{Method: http.MethodDelete, Path: pathOf(id)})
	if err != nil && !fault.Is(err, fault.NotFound) { // it refuses to delete twice
		if found, getErr := s.get(ctx, id); getErr == nil && found.deleted() {
			return nil
		}
	}
	return err
}

// Renew implements hosted.Service.
func (s *Service) Renew(ctx context.Context, id string, _ time.Duration) error {
	return s.api.Tell(ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(id) + "/last-activity"})
}
