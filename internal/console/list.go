package console

import (
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/session"
)

const sessionsPerPage = 50

type listView struct {
	Groups   []stateGroup
	Sessions []api.Session
	Next     string
	Everyone bool
	None     bool // before any filter
}

// stateGroup is a filter of the list.
type stateGroup struct {
	Key, Label string
	Count      int
	states     []api.State // nil for all
}

func (g stateGroup) holds(state api.State) bool {
	return g.states == nil || slices.Contains(g.states, state)
}

func listPage(c *call) (page, error) {
	view := &listView{Everyone: c.caller.Admin && c.param("users") == "all", None: true, Groups: []stateGroup{
		{Label: "All"},
		{Key: "active", Label: "Active", states: []api.State{api.StateProvisioning, api.StateSetup, api.StateReady, api.StateRunning}},
		{Key: "parked", Label: "Parked", states: []api.State{api.StateParked, api.StateFrozen, api.StateClosed}},
		{Key: "failed", Label: "Failed", states: []api.State{api.StateSetupFailed, api.StateLost, api.StateCleanupFailed}},
	}}
	chosen := view.Groups[max(0, slices.IndexFunc(view.Groups, func(g stateGroup) bool { return g.Key == c.param("state") }))]
	words := strings.Fields(strings.ToLower(c.param("q")))
	wanted := func(s api.Session) bool {
		mine := view.Everyone || s.Owner == c.caller.User
		view.None = view.None && !mine
		return mine && mentions(s, words)
	}
	_, _, err := c.Sessions.List(c.caller, session.Query{Match: func(s api.Session) bool {
		if wanted(s) {
			for i, group := range view.Groups {
				if group.holds(s.State) {
					view.Groups[i].Count++
				}
			}
		}
		return false
	}})
	if err == nil {
		match := func(s api.Session) bool { return chosen.holds(s.State) && wanted(s) }
		view.Sessions, view.Next, err = c.Sessions.List(c.caller, session.Query{Match: match, Cursor: c.param("after"), Limit: sessionsPerPage})
	}
	return page{Title: "Sessions", Section: "sessions", List: view}, err
}

// mentions reports whether each word, in lower case, is somewhere in a session's description.
func mentions(s api.Session, words []string) bool {
	if len(words) == 0 {
		return true
	}
	fields := []string{s.ID, s.Name, s.Owner, s.Project, s.Image, s.Profile, s.Provider}
	for name, value := range s.Labels {
		fields = append(fields, name+"="+value)
	}
	text := strings.ToLower(strings.Join(fields, " "))
	return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
}
