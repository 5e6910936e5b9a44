package console

import (
	"context"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/session"
)

type formView struct {
	api.Catalog
	Exact     []string // the allowed images that are no patterns
	OpenEnded bool     // an image may be typed
	MayAllow  bool     // some profile lets this caller name hosts
}

func formPage(c *call) (page, error) {
	view := &formView{Catalog: c.Sessions.Catalog()}
	view.Exact = slices.DeleteFunc(slices.Clone(view.Images), func(image string) bool { return strings.Contains(image, "*") })
	view.OpenEnded = c.Config.Images == nil || len(view.Exact) < len(view.Images)
	view.MayAllow = c.caller.Operator || slices.ContainsFunc(view.Profiles, func(p api.Profile) bool { return len(p.MayAllow) > 0 })
	return page{Title: "New session", Section: "sessions", Form: view}, nil
}

// create answers once the session has a page to watch: when its setup starts, or when it is ready.
// From then on it no longer depends on the browser.
func create(c *call) error {
	if err := c.request.ParseForm(); err != nil {
		return fault.New(fault.Invalid, "read the form: %w", err).Fix("shorten it")
	}
	field := func(name string) string { return strings.TrimSpace(strings.ReplaceAll(c.param(name), "\r\n", "\n")) }
	request := api.CreateRequest{Name: field("name"), Profile: field("profile"), Provider: field("provider"), Image: field("image"), Repo: field("repo")}
	request.Agent.Allow = strings.Fields(field("allow"))
	if script := field("setup"); script != "" {
		request.Setup.Commands = []string{script}
	}

	ctx, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	detach := context.AfterFunc(c.ctx, cancel)
	type outcome struct {
		id  string
		err error
	}
	statuses, outcomes := make(chan string, 1), make(chan outcome, 2)
	progress := func(step api.Progress) {
		if step.Event != nil && step.Event.Type == api.EventSetupStarted {
			detach()
			outcomes <- outcome{id: step.Event.Session}
		} else if step.Status != "" {
			select {
			case statuses <- step.Status:
			default:
			}
		}
	}
	go func() { // the manager waits for it when it closes
		defer cancel()
		created, err := c.Sessions.Create(ctx, c.caller, request, session.CreateOptions{Progress: progress})
		if created != nil {
			outcomes <- outcome{id: created.ID()}
		} else {
			outcomes <- outcome{err: err}
		}
	}()
	for {
		select {
		case status := <-statuses:
			_ = c.send(message{Status: status}) // a broken connection ends c.ctx
		case first := <-outcomes:
			if c.entry.Session = first.id; first.err != nil {
				return first.err
			}
			return c.send(message{Location: "/sessions/" + first.id})
		}
	}
}
