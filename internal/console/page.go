package console

import (
	"cmp"
	"embed"
	"html/template"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/plan"
)

const (
	// heartbeat keeps a proxy from closing a stream that has no news.
	heartbeat = 20 * time.Second
	// restFactor is how many times longer a stream rests than it drew, which bounds its share of a processor.
	restFactor = 10
)

//go:embed templates
var templateFiles embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(formats).ParseFS(templateFiles, "templates/*.html"))
})

// page is one drawing. Exactly one of the views is set.
type page struct {
	Title   string
	Section string // of the top bar
	Caller  plan.Caller
	Session *heading // of a page about one session

	List     *listView
	Form     *formView
	Usage    *usageView
	Overview *overview
	Changes  *changesView
	Network  *api.Egress
	Turns    *turnsView
	Events   *eventsView
	Failure  *api.Error

	address url.URL
}

// With returns the page's address with some parameters changed. They come as name, value, name, value.
func (p page) With(changes ...string) string {
	query := p.address.Query()
	for i := 0; i < len(changes); i += 2 {
		if query.Del(changes[i]); changes[i+1] != "" {
			query.Set(changes[i], changes[i+1])
		}
	}
	return (&url.URL{Path: p.address.Path, RawQuery: query.Encode()}).String()
}

// Param returns a parameter of the page's address.
func (p page) Param(name string) string { return p.address.Query().Get(name) }

// kept is what one stream remembers between its drawings.
type kept struct {
	output outputView
	events eventsView
	turns  map[string]turnView // those that have ended
}

// watch sends a page, and again whenever it looks different, until the call ends.
func (c *call) watch(r route) {
	var shown message
	var sent time.Time
	for current := shown; ; {
		started := time.Now()
		if sent.IsZero() || r.period > 0 {
			var err error
			if current, err = c.draw(r); sent.IsZero() {
				// Reading a session's output or files is on record, as it is in the API.
				c.Host.Record(c.entry, c.Config.Shared && (r.id == "session" || r.id == "changes"), time.Since(started), err)
			}
		}
		rest := max(cmp.Or(r.period, heartbeat), min(restFactor*time.Since(started), heartbeat))
		if news := current; news != shown || time.Since(sent) >= heartbeat {
			if news == shown {
				news = message{}
			}
			if c.send(news) != nil {
				return
			}
			shown, sent = current, time.Now()
		}
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(rest):
		}
	}
}

// draw returns a page's markup. If it fails, the markup says why.
func (c *call) draw(r route) (message, error) {
	var p page
	err := c.findSession()
	if err == nil {
		p, err = r.page(c)
	}
	if err != nil {
		if p = (page{Title: "Something went wrong", Session: p.Session, Failure: api.ErrorOf(err)}); fault.Is(err, fault.NotFound) {
			p.Title = "Not found"
		}
	}
	p.Caller, p.address = c.caller, *c.request.URL
	var html strings.Builder
	if err := templates().ExecuteTemplate(&html, "page", p); err != nil {
		return message{Error: api.ErrorOf(err)}, err
	}
	return message{HTML: visible(html.String()), Title: p.Title}, err
}
