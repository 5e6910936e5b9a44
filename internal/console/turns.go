package console

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
)

const turnsPerPage = 10

// turnLimits bound what is shown of a turn: its latest calls, and the bytes of each text.
type turnLimits struct{ calls, text int }

var (
	inList = turnLimits{calls: 12, text: 2 << 10}
	alone  = turnLimits{calls: 500, text: 64 << 10}
)

type turnsView struct {
	Turns  []turnView
	Single bool
	Next   string
}

type turnView struct {
	api.Turn
	Steps   []callView
	Earlier int // calls that are not shown
	Took    time.Duration
}

type callView struct {
	Number        int
	Name, Subject string
	Arguments     []argument
	Result        *api.ToolResult
}

type argument struct{ Name, Value string }

// turnsPage lists a session's turns, or all of the caller's.
func turnsPage(c *call) (p page, err error) {
	p = page{Title: "Turns", Section: "turns"}
	query := api.TurnQuery{Before: c.param("before"), Limit: turnsPerPage + 1}
	if c.session != nil {
		if p, err = c.sessionPage("turns"); err != nil {
			return p, err
		}
		query.Session = c.session.ID()
	}
	turns, err := c.Turns.List(c.ctx, c.caller, query)
	if p.Turns = new(turnsView); len(turns) > turnsPerPage {
		turns, p.Turns.Next = turns[:turnsPerPage], turns[turnsPerPage-1].ID
	}
	ended := map[string]turnView{}
	for _, turn := range turns {
		view, known := c.kept.turns[turn.ID]
		if !known || view.Undone != turn.Undone {
			if turn, err = c.Turns.Get(c.ctx, c.caller, turn.ID); err != nil {
				return p, err
			}
			view = viewOf(turn, inList)
		}
		if p.Turns.Turns = append(p.Turns.Turns, view); view.Status.Ended() {
			ended[turn.ID] = view
		}
	}
	c.kept.turns = ended
	return p, err
}

func turnPage(c *call) (page, error) {
	turn, err := c.Turns.Get(c.ctx, c.caller, c.request.PathValue("turn"))
	return page{Title: "Turn " + turn.ID, Section: "turns", Turns: &turnsView{Turns: []turnView{viewOf(turn, alone)}, Single: true}}, err
}

func viewOf(turn api.Turn, limits turnLimits) turnView {
	view := turnView{Turn: turn, Earlier: max(0, len(turn.Calls)-limits.calls), Took: turn.EndedAt.Sub(turn.CreatedAt)}
	view.Prompt, view.Answer, view.Calls = clip(limits.text, turn.Prompt), clip(limits.text, turn.Answer), nil
	for i, call := range turn.Calls[view.Earlier:] {
		step := callView{Number: view.Earlier + i, Name: clip(64, call.Name), Arguments: argumentsOf(call.Arguments, limits.text)}
		if len(step.Arguments) > 0 {
			step.Subject, _, _ = strings.Cut(clip(200, step.Arguments[0].Value), "\n")
		}
		if call.Result != nil {
			step.Result = &api.ToolResult{Text: clip(limits.text, call.Result.Text), Failed: call.Result.Failed}
		}
		view.Steps = append(view.Steps, step)
	}
	return view
}

// argumentsOf lays a call's JSON out by name, starting with what the call is about.
func argumentsOf(text string, limit int) (arguments []argument) {
	const maxNames = 16
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(text), &fields) != nil || len(fields) > maxNames {
		return []argument{{"arguments", clip(limit, text)}}
	}
	for _, name := range append([]string{"command", "code", "pattern", "query", "url", "path", "old_text"}, slices.Sorted(maps.Keys(fields))...) {
		if raw, ok := fields[name]; ok {
			value := string(raw)
			_ = json.Unmarshal(raw, &value) // all but a string stays as it was written
			arguments = append(arguments, argument{clip(64, name), clip(limit, value)})
			delete(fields, name)
		}
	}
	return arguments
}
