package daytonatest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

const (
	pageSize = 2 // so that every client must follow cursors

	// The account's largest sandbox, which is that of the backend's profile. A core is two CPUs.
	maxCores     = 1
	maxMemoryMiB = 4 << 10
)

// Sandbox is a sandbox as the API shows it.
type Sandbox struct {
	ID              string            `json:"id"`
	Name            string            `json:"name"`
	Class           string            `json:"class"`
	Region          string            `json:"region_id"`
	User            string            `json:"user"`
	Env             map[string]string `json:"env,omitempty"`
	Labels          map[string]string `json:"labels"`
	Persistent      bool              `json:"persistent"`
	Lifecycle       Lifecycle         `json:"lifecycle_policy"`
	Status          string            `json:"status"`
	Version         int               `json:"version"`
	StartPending    bool              `json:"start_pending"`
	Error           string            `json:"error,omitempty"`
	ToolboxProxyURL string            `json:"toolbox_proxy_url"`
	CPU             float64           `json:"cpu"`
	CoresMax        float64           `json:"cores_max"`
	MemoryMiB       int               `json:"memory_mib"`
	MemoryMaxMiB    int               `json:"memory_max_mib,omitempty"`
	DiskMiB         int               `json:"disk_mib"`
	PortMap         [0]int            `json:"port_map"`

	Network     NetworkPolicy `json:"-"`
	PublicPorts bool          `json:"-"`

	session, key string
	changing     bool
}

func (box *Sandbox) deleted() bool { return box.Status == "deleting" || box.Status == "deleted" }

// Lifecycle is a sandbox's lifecycle policy. The stand-in keeps it, and never acts on it.
type Lifecycle struct {
	TimeoutSeconds    int    `json:"timeout_seconds"`
	OnTimeout         string `json:"on_timeout"`
	IdleExpirySeconds int    `json:"idle_expiry_seconds,omitempty"`
	OnIdleTimeout     string `json:"on_idle_timeout,omitempty"`
	WakeOnRequest     bool   `json:"wake_on_request"`
}

func (l *Lifecycle) clearIdleIfAsked() {
	if l.IdleExpirySeconds == -1 {
		l.IdleExpirySeconds, l.OnIdleTimeout = 0, ""
	}
}

// NetworkPolicy is what a sandbox says of its network. The real one is always off.
type NetworkPolicy struct {
	Desired  *Rules `json:"desired"`
	Applied  *Rules `json:"applied"`
	Revision int    `json:"desired_revision"`
	Error    string `json:"error,omitempty"`
}

// Rules are one revision of a network policy.
type Rules struct {
	Version    int      `json:"version"`
	BlockAll   bool     `json:"block_all"`
	AllowCIDRs []string `json:"allow_cidrs"`
}

func (s *Server) create(r *http.Request, _ *Sandbox) (int, any) {
	// The project's defaults are the worst for a workspace.
	box := &Sandbox{Region: "us", User: "daytona", Lifecycle: Lifecycle{TimeoutSeconds: 300, OnTimeout: "delete", IdleExpirySeconds: 900, OnIdleTimeout: "delete"}}
	box.CPU, box.CoresMax, box.MemoryMiB, box.MemoryMaxMiB, box.DiskMiB = 0.5, maxCores, 1<<10, maxMemoryMiB, 10<<10
	request := struct {
		*Sandbox
		Image string `json:"image"`
		Rules *Rules `json:"network_policy"`
	}{Sandbox: box}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	if request.Image != "" { // it has only the platform's default
		return failure(http.StatusNotFound, "image %s not found", request.Image)
	}
	if math.Mod(box.CoresMax, 0.5) != 0 || box.CPU <= 0 || box.CPU > box.CoresMax || box.CoresMax > maxCores || box.MemoryMiB > box.MemoryMaxMiB || box.MemoryMaxMiB > maxMemoryMiB {
		return failure(http.StatusBadRequest, "no sandbox can have %g to %g cores and %d to %d MiB", box.CPU, box.CoresMax, box.MemoryMiB, box.MemoryMaxMiB)
	}
	machine := hosted.JSON(map[string]int{"timeout": 3600, "cpuCount": int(2 * box.CoresMax), "memoryMB": box.MemoryMaxMiB})
	key := r.Header.Get("Idempotency-Key")
	for _, earlier := range s.sandboxes {
		if key != "" && earlier.key == key && !earlier.deleted() {
			return http.StatusAccepted, earlier
		}
	}
	box.ID, box.key, box.ToolboxProxyURL = "sbx_"+strings.ToLower(rand.Text()), key, s.origin+"/toolbox"
	box.Name, box.Class = cmp.Or(box.Name, box.ID), "linux"
	box.Lifecycle.clearIdleIfAsked()
	if request.Rules != nil {
		rules := &Rules{Version: 2, BlockAll: request.Rules.BlockAll, AllowCIDRs: append([]string{}, request.Rules.AllowCIDRs...)}
		box.Network = NetworkPolicy{Desired: rules, Applied: rules, Revision: 1}
	}
	if s.hooks.Created != nil {
		s.hooks.Created(box)
	}
	s.sandboxes[box.ID] = box
	s.change(box, "pending", "running", func(ctx context.Context, _ string) error {
		made, _, err := s.maker.Ask[struct{ SandboxID string }](ctx, hosted.Call{Method: http.MethodPost, Path: "/v2/sandboxes", Body: machine})
		s.mu.Lock()
		defer s.mu.Unlock()
		box.session = made.SandboxID
		return err
	})
	return http.StatusAccepted, box
}

func (s *Server) search(r *http.Request, _ *Sandbox) (int, any) {
	var labels map[string]string
	if err := json.Unmarshal([]byte(cmp.Or(r.FormValue("labels"), "{}")), &labels); err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	type item struct {
		*Sandbox
		Cursor string `json:"cursor"`
	}
	page := struct {
		Sandboxes  []item  `json:"sandboxes"`
		NextCursor *string `json:"next_cursor"`
		Total      int     `json:"total"`
		Relation   string  `json:"total_relation"`
	}{Sandboxes: []item{}, Relation: "eq"}
	for _, id := range slices.Sorted(maps.Keys(s.sandboxes)) {
		box, matches := s.sandboxes[id], true
		for label, value := range labels {
			matches = matches && box.Labels[label] == value
		}
		if !matches {
			continue
		}
		switch page.Total++; {
		case id <= r.FormValue("cursor"):
		case len(page.Sandboxes) == pageSize:
			page.NextCursor = &page.Sandboxes[pageSize-1].Cursor
		default:
			page.Sandboxes = append(page.Sandboxes, item{box, id})
		}
	}
	return http.StatusOK, page
}

func updateLifecycle(r *http.Request, box *Sandbox) (int, any) {
	if err := json.NewDecoder(r.Body).Decode(&box.Lifecycle); err != nil {
		return failure(http.StatusBadRequest, "%v", err)
	}
	box.Lifecycle.clearIdleIfAsked()
	return http.StatusOK, box
}

func (s *Server) transition(through, to string, work func(context.Context, string) error, from ...string) func(*http.Request, *Sandbox) (int, any) {
	return func(_ *http.Request, box *Sandbox) (int, any) {
		if !slices.Contains(from, box.Status) || to == "stopped" && !box.Persistent {
			return failure(http.StatusConflict, "the sandbox cannot be %s now", to)
		}
		s.change(box, through, to, work)
		return http.StatusAccepted, box
	}
}

// change sets one status at once, and the next when the work is done. It needs s.mu.
func (s *Server) change(box *Sandbox, through, to string, work func(ctx context.Context, session string) error) {
	box.Status, box.StartPending, box.changing = through, through == "booting", true
	box.Version++
	session := box.session
	s.runners.Go(func() {
		err := work(context.Background(), session)
		s.mu.Lock()
		defer s.mu.Unlock()
		box.Version++
		defer s.changed.Broadcast()
		if box.Status, box.StartPending, box.changing = to, false, false; err != nil {
			box.Status, box.Error = "failed", err.Error()
		}
	})
}

// awaitChanges answers once none of the sandboxes is changing. The SDK waits by it.
func (s *Server) awaitChanges(r *http.Request, _ *Sandbox) (int, any) {
	found := []*Sandbox{}
	for id := range strings.SplitSeq(r.FormValue("ids"), ",") {
		if box := s.sandboxes[id]; box != nil {
			for box.changing {
				s.changed.Wait()
			}
			found = append(found, box)
		}
	}
	return http.StatusOK, map[string][]*Sandbox{"sandboxes": found}
}

func (s *Server) wake(ctx context.Context, session string) error {
	_, err := s.backend.Exec(ctx, session, api.ExecRequest{Argv: []string{"true"}})
	return err
}

func (s *Server) remove(ctx context.Context, session string) error {
	return s.backend.Remove(ctx, session, true)
}
