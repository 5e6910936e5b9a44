package e2bapi

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/session"
)

const maxPage = 100

func pageSize(query url.Values) (int, error) {
	limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(maxPage)))
	if err != nil || limit < 1 || limit > maxPage {
		return 0, fault.New(fault.Invalid, "limit must be between 1 and %d", maxPage)
	}
	return limit, nil
}

// filter chooses sandboxes.
type filter struct {
	states   []string
	template string
	since    time.Time
	metadata map[string]string
}

func parseFilter(query url.Values) (f filter, err error) {
	f.template, f.metadata = untagged(query.Get("template")), map[string]string{}
	f.states = strings.FieldsFunc(strings.Join(query["state"], ","), func(r rune) bool { return r == ',' })
	if slices.ContainsFunc(f.states, func(state string) bool { return state != "running" && state != "paused" }) {
		return f, fault.New(fault.Invalid, "a state is running or paused")
	}
	if since := query.Get("startedAfter"); since != "" && f.since.UnmarshalText([]byte(since)) != nil {
		return f, fault.New(fault.Invalid, "startedAfter is not an RFC 3339 time")
	}
	// The SDKs escape each name and value, and then the query that they make of them.
	pairs, err := url.ParseQuery(query.Get("metadata"))
	for escaped := range pairs {
		name, nameErr := url.PathUnescape(escaped)
		value, valueErr := url.PathUnescape(pairs.Get(escaped))
		f.metadata[name], err = value, cmp.Or(err, nameErr, valueErr)
	}
	if err != nil {
		return f, fault.New(fault.Invalid, "the metadata filter is malformed: %w", err)
	}
	return f, nil
}

func (f filter) matches(s *sandbox, info api.Session) bool {
	for name, wanted := range f.metadata {
		if value, ok := info.Labels[name]; !ok || value != wanted {
			return false
		}
	}
	return (len(f.states) == 0 || slices.Contains(f.states, s.state())) &&
		(f.template == "" || f.template == s.settings().Template) && !info.CreatedAt.Before(f.since)
}

// list gives a page of sandboxes or, in its older form, all that are running.
func list(c *call, older bool) error {
	query := c.request.URL.Query()
	wanted, filterErr := parseFilter(query)
	limit, limitErr := pageSize(query)
	if err := cmp.Or(filterErr, limitErr); err != nil {
		return err
	}
	if !slices.Contains([]string{"", "asc", "desc"}, query.Get("order")) {
		return fault.New(fault.Invalid, "order is asc or desc")
	}
	if older {
		wanted.states, limit = []string{"running"}, 0
	}
	found := map[string]*sandbox{}
	infos, next, err := c.Sessions.List(c.caller(), session.Query{
		Oldest: query.Get("order") == "asc", Cursor: query.Get("nextToken"), Limit: limit,
		Match: func(info api.Session) bool {
			if s, err := c.Sessions.Get(c.caller(), info.ID); err == nil {
				found[info.ID] = sandboxOf(s)
			}
			return found[info.ID] != nil && wanted.matches(found[info.ID], info)
		},
	})
	if err != nil {
		return err
	}
	if next != "" {
		c.writer.Header().Set("X-Next-Token", next)
	}
	page := []detail{}
	for _, info := range infos {
		page = append(page, c.detail(found[info.ID]))
	}
	return c.reply(http.StatusOK, page)
}
