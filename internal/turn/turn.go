// Package turn runs a model's loop in the server. A turn is a durable record
// whose steps are stored as they happen, so that whichever worker holds its
// lease can carry on from the last of them.
package turn

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/quota"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/tool"
)

const (
	maxPrompt = 1 << 20
	// maxChain is how many earlier turns a conversation or an undo reaches.
	maxChain = 100
)

// Options are the parts that a Worker works with.
type Options struct {
	Config   *config.Config
	Store    *store.Store
	Sessions *session.Manager
	Gateway  *gateway.Gateway
	Quota    *quota.Meter
	Log      *slog.Logger
}

// Worker takes prompts and runs turns.
type Worker struct {
	Options
	working sync.WaitGroup

	mu      sync.Mutex
	runs    map[string]*run // the turns whose lease this worker holds
	orphans bool            // some turn may be under way that is not among them
	closed  bool
}

// record is what is stored of a turn beside its steps. Its JSON is a stored format.
type record struct {
	api.Turn
	Gate tool.State `json:"gate,omitzero"`
	// SandboxEnds is set at the first run of a turn without a session. A sandbox that replaces a lost one ends then too.
	SandboxEnds time.Time `json:"sandbox_ends,omitzero"`
	// Released says that the last worker left in good order, which does not count as an attempt.
	Released bool `json:"released,omitempty"`
}

// step is a stored event. Its JSON is a stored format.
type step struct {
	api.TurnEvent
	Offered []string `json:"offered,omitempty"` // the tools of the request that a reply answers
	Echo    echo     `json:"echo,omitzero"`
}

// New checks the profiles' settings for turns and tools. Call Run.
func New(o Options) (*Worker, error) {
	if err := CheckSettings(o.Config); err != nil {
		return nil, err
	}
	return &Worker{Options: o, runs: map[string]*run{}, orphans: true}, nil
}

// CheckSettings gives the reason why New would refuse these settings.
func CheckSettings(settings *config.Config) error {
	for _, name := range settings.ProfileNames() {
		profile, err := settings.Profile(name)
		if err = cmp.Or(err, tool.CheckProfile(profile), checkTurns(profile.Turns)); err != nil {
			return fmt.Errorf("profile %q: %w", name, err)
		}
	}
	return nil
}

func checkTurns(t config.Turns) error {
	if min(int64(t.Rounds), int64(t.Runs), t.Tokens, t.ReplyTokens) < 0 {
		return fault.New(fault.Invalid, "a limit under turns is negative").Fix("raise it, or remove it for the default")
	}
	if _, ok := netrule.WebURL(t.Upstream); t.Upstream != "" && !ok {
		return fault.New(fault.Invalid, "turns.upstream is not an http or https URL").Fix("write one such as http://localhost:4000/v1")
	}
	if t.Key != "" {
		return t.Key.Check()
	}
	return nil
}

// Start records a turn and runs it in the background.
func (w *Worker) Start(ctx context.Context, caller plan.Caller, request api.TurnRequest) (api.Turn, error) {
	turn, err := w.prepare(ctx, caller, request)
	if err != nil {
		return api.Turn{}, err
	}
	r := newRun(w, record{Turn: turn, Gate: tool.StateFor(turn.Prompt)}, 1)
	return turn, w.launch(ctx, r, func(tx *store.Tx, row store.Turn) error {
		if err := tx.AddTurn(row, turn.CreatedAt); err != nil {
			return err
		}
		return w.Quota.AdmitTurn(tx, turn.Owner, turn.Profile)
	})
}

// prepare checks a request, and has no side effect.
func (w *Worker) prepare(ctx context.Context, caller plan.Caller, request api.TurnRequest) (turn api.Turn, err error) {
	switch {
	case strings.TrimSpace(request.Prompt) == "":
		return turn, fault.New(fault.Invalid, "the prompt is empty").Fix("say what you want done")
	case len(request.Prompt) > maxPrompt:
		return turn, fault.New(fault.TooLarge, "the prompt is over the limit of %s", api.Size(maxPrompt)).Fix("put the material in a file of the session")
	case request.Fresh && request.Previous != "":
		return turn, fault.New(fault.Invalid, "a turn cannot both be fresh and continue another").Fix("leave one out")
	}
	turn = api.Turn{
		ID: store.NewID(), Owner: caller.User, Profile: request.Profile, Previous: request.Previous, Prompt: request.Prompt,
		Status: api.TurnRunning, Attempts: 1, CreatedAt: time.Now(),
	}
	if request.Session != "" {
		if err := w.placeInSession(ctx, caller, request, &turn); err != nil {
			return turn, err
		}
	}
	if request.Previous != "" {
		_, previous, err := w.find(ctx, caller, request.Previous)
		if err != nil {
			return turn, err
		}
		if previous.Session != turn.Session || !previous.Status.Ended() {
			return turn, fault.New(fault.Conflict, "turn %s is under way, or is not of the same session", previous.ID).Fix("continue another, or wait for it")
		}
		turn.Profile = cmp.Or(turn.Profile, previous.Profile)
	}
	turn.Profile = cmp.Or(turn.Profile, config.DefaultProfile)
	_, err = w.profile(turn.Profile)
	return turn, err
}

func (w *Worker) placeInSession(ctx context.Context, caller plan.Caller, request api.TurnRequest, turn *api.Turn) error {
	s, err := w.Sessions.Get(caller, request.Session)
	if err != nil {
		return err
	}
	if turn.Session, turn.Profile = s.ID(), s.Info().Profile; request.Profile != "" && request.Profile != turn.Profile {
		return fault.New(fault.Invalid, "session %s has the profile %q", s.ID(), turn.Profile).Fix("leave the profile out")
	}
	if request.Fresh || request.Previous != "" {
		return nil
	}
	latest, err := w.Store.Turns(ctx, "", s.ID(), "", 1)
	if len(latest) > 0 {
		turn.Previous = latest[0].ID
	}
	return err
}

func (w *Worker) profile(name string) (config.Profile, error) {
	profile, err := w.Config.Profile(name)
	if err == nil && profile.Turns.Model == "" {
		err = fault.New(fault.Unsupported, "the profile %q has no model to ask", name).
			Fix("choose another, or set model, upstream and key under [profiles.%s.turns] in the server's settings and restart it", name)
	}
	return profile, err
}

func decode(row store.Turn) (rec record, err error) {
	if err := json.Unmarshal(row.Record, &rec); err != nil {
		return rec, fault.New(fault.Internal, "the record of turn %s is damaged: %w", row.ID, err)
	}
	return rec, nil
}

// find returns a turn of the caller's, or of a session that they can see.
func (w *Worker) find(ctx context.Context, caller plan.Caller, id string) (store.Turn, record, error) {
	row, found, err := w.Store.Turn(ctx, id)
	if err != nil {
		return row, record{}, err
	}
	if found && !caller.Admin && row.Owner != caller.User {
		s, err := w.Sessions.Get(caller, row.Session)
		found = err == nil && s.ID() == row.Session
	}
	if !found {
		return row, record{}, fault.New(fault.NotFound, "there is no turn %.80q", id).Fix("see `airlock turn list`; a session's turns go with it")
	}
	rec, err := decode(row)
	return row, rec, err
}

// Get returns a turn with its tool calls.
func (w *Worker) Get(ctx context.Context, caller plan.Caller, id string) (api.Turn, error) {
	_, rec, err := w.find(ctx, caller, id)
	if err != nil {
		return api.Turn{}, err
	}
	steps, err := w.Store.TurnSteps[step](ctx, id, 0)
	results := resultsIn(steps)
	for _, s := range steps {
		for _, call := range s.Calls {
			call.Result = results[call.ID]
			rec.Calls = append(rec.Calls, call)
		}
	}
	return rec.Turn, err
}

func resultsIn(steps []step) map[string]*api.ToolResult {
	results := map[string]*api.ToolResult{}
	for _, s := range steps {
		if s.Type == api.TurnResult {
			results[s.Call.ID] = s.Call.Result
		}
	}
	return results
}

// List returns turns without their calls, newest first.
func (w *Worker) List(ctx context.Context, caller plan.Caller, query api.TurnQuery) ([]api.Turn, error) {
	if query.Session != "" {
		s, err := w.Sessions.Get(caller, query.Session)
		if err != nil {
			return nil, err
		}
		query.Session = s.ID()
	}
	rows, err := w.Store.Turns(ctx, caller.User, query.Session, query.Before, query.Limit)
	turns := make([]api.Turn, len(rows))
	for i, row := range rows {
		rec, decodeErr := decode(row)
		turns[i], err = rec.Turn, cmp.Or(err, decodeErr)
	}
	return turns, err
}

func (rec *record) row(lease int, until time.Time) store.Turn {
	encoded, _ := json.Marshal(rec) // a record always encodes
	return store.Turn{ID: rec.ID, Owner: rec.Owner, Session: rec.Session, Lease: lease, LeaseUntil: until, Record: encoded}
}
