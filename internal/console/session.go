package console

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

const maxEvents = 500

// heading is the top of each of a session's pages.
type heading struct {
	api.Session
	Tab    string
	Egress api.Egress
}

// Parkable reports whether the session has processes to end.
func (h heading) Parkable() bool {
	return h.State == api.StateReady || h.State == api.StateRunning || h.State == api.StateFrozen
}

// Creating reports whether the session has yet to reach its agent phase.
func (h heading) Creating() bool {
	return h.State == api.StateProvisioning || h.State == api.StateSetup
}

// Failed reports whether the session's Reason is a failure.
func (h heading) Failed() bool {
	return h.State == api.StateSetupFailed || h.State == api.StateLost || h.State == api.StateCleanupFailed
}

// Limit returns the figure that a control holds the session to.
func (h heading) Limit(control api.ControlName) string {
	return map[api.ControlName]string{
		api.ControlCPU:    fmt.Sprintf("%g", h.Limits.CPUs),
		api.ControlMemory: size(h.Limits.Memory),
		api.ControlPids:   number(h.Limits.Pids),
		api.ControlDisk:   size(h.Limits.Disk),
	}[control]
}

func (c *call) sessionPage(tab string) (p page, err error) {
	info := c.session.Info()
	p = page{Title: nameOf(info), Section: "sessions", Session: &heading{Session: info, Tab: tab}}
	p.Session.Egress, err = c.session.Egress(c.ctx)
	return p, err
}

type overview struct {
	Timeline timeline
	Output   outputView
}

func overviewPage(c *call) (page, error) {
	p, err := c.sessionPage("overview")
	if err == nil {
		err = c.readEvents()
	}
	if err != nil {
		return p, err
	}
	p.Overview = &overview{Timeline: timelineOf(p.Session.Session, c.kept.events.milestones, time.Now())}
	p.Overview.Output = c.output(p.Session)
	return p, nil
}

func networkPage(c *call) (page, error) {
	p, err := c.sessionPage("network")
	p.Network = &p.Session.Egress
	slices.SortStableFunc(p.Network.Decisions, func(a, b api.EgressDecision) int { return cmp.Compare(b.Verdict, a.Verdict) }) // the allowed go last
	return p, err
}

type eventsView struct {
	Latest  []api.Event // oldest first
	Omitted int

	milestones map[api.EventType]time.Time // the first of each type
	seq        int64
}

func (c *call) readEvents() error {
	view := &c.kept.events
	if view.milestones == nil {
		view.milestones = map[api.EventType]time.Time{}
	}
	for event, err := range c.session.Events(c.ctx, view.seq, false) {
		if err != nil {
			return err
		}
		if view.milestones[event.Type].IsZero() {
			view.milestones[event.Type] = event.Time
		}
		if view.seq, view.Latest = event.Seq, append(view.Latest, event); len(view.Latest) > maxEvents {
			view.Latest = view.Latest[1:]
			view.Omitted++
		}
	}
	return nil
}

func eventsPage(c *call) (page, error) {
	p, err := c.sessionPage("events")
	p.Events = &c.kept.events
	return p, cmp.Or(err, c.readEvents())
}

func remove(c *call) error {
	force := c.param("force") != ""
	if force {
		c.entry.Detail = "forced"
	}
	err := c.session.Remove(c.ctx, force)
	switch {
	case err == nil:
		return c.send(message{Location: "/"})
	case fault.Is(err, fault.Conflict) && !force:
		return fault.New(fault.Conflict, "%w", err).Fix("download the patch first, or tick the box to drop them")
	}
	return err
}
