package harness

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/workspace"
)

const (
	// processTag marks an agent's process.
	processTag = "agent"
	// MaxPrompt is the most that Linux takes as one argument.
	MaxPrompt = 128<<10 - 2
	// prepareLimit bounds the questions to a guest, which may have stalled.
	prepareLimit = 3 * time.Minute
	maxState     = 4 << 20
	maxModelName = 1 << 10
)

// Refresh writes a session's managed files: its profile's, read again, and those given.
// If given is nil, they are the ones that it was given last.
func Refresh(ctx context.Context, s *session.Session, given *api.ManagedFiles) (api.Inventory, error) {
	if given != nil {
		if err := Check(*given); err != nil {
			return api.Inventory{}, err
		}
	}
	profile, err := s.Profile()
	if err != nil {
		return api.Inventory{}, err
	}
	operators, err := Sources{Instructions: profile.Agent.Instructions, Skills: profile.Agent.Skills, Settings: profile.Agent.Settings}.Read()
	if err != nil {
		return api.Inventory{}, fmt.Errorf("the managed files of the profile %s: %w", s.Info().Profile, err)
	}
	return s.Manage(ctx, given, func(callers api.ManagedFiles) ([]workspace.ManagedFile, error) { return render(operators, callers) })
}

// CheckRequest finds what is wrong with a request whatever the session.
func CheckRequest(request api.AgentRequest) (Agent, error) {
	if len(request.Prompt) > MaxPrompt {
		return Agent{}, fault.New(fault.TooLarge, "the prompt is over the limit of 128 KiB").Fix("pass it on standard input")
	}
	return Find(request.Agent)
}

// Prepare refreshes the managed files, and returns the command that starts an agent on them.
// An agent reads those files once, so each prompt starts it anew, on its latest conversation.
func Prepare(ctx context.Context, s *session.Session, request api.AgentRequest) (api.Command, error) {
	agent, err := CheckRequest(request)
	if err != nil {
		return api.Command{}, err
	}
	l := launch{AgentRequest: request, workdir: s.Info().Workdir}
	if l.route, err = agent.chooseRoute(s); err != nil {
		return api.Command{}, err
	}
	lease, err := s.Use(ctx)
	if err != nil {
		return api.Command{}, err
	}
	defer lease.Release()
	ctx, cancel := context.WithTimeout(ctx, prepareLimit)
	defer cancel()

	if err := checkNoneRuns(ctx, s); err != nil {
		return api.Command{}, err
	}
	program, err := agent.locate(ctx, lease)
	if err != nil {
		return api.Command{}, err
	}
	if _, err := Refresh(ctx, s, request.Files); err != nil {
		return api.Command{}, err
	}
	if err := agent.answerFirstRun(ctx, lease.Guest, l); err != nil {
		return api.Command{}, err
	}
	if l.Model, err = agent.chooseModel(ctx, lease.Guest, l); err != nil {
		return api.Command{}, err
	}
	if !request.Fresh {
		if l.conversation, err = agent.latestConversation(ctx, lease.Guest); err != nil {
			return api.Command{}, err
		}
	}
	return api.Command{Argv: append([]string{program}, agent.args(l)...), Env: maps.Clone(agent.env), Tag: processTag, Exclusive: true}, nil
}

func (a Agent) chooseRoute(s *session.Session) (api.ModelRoute, error) {
	routes := s.ModelRoutes()
	i := slices.IndexFunc(routes, func(route api.ModelRoute) bool { return slices.Contains(a.Protocols, route.Protocol) })
	if i < 0 {
		return api.ModelRoute{}, fault.New(fault.Conflict, "session %s has no model route that %s can use", s.ID(), a.Name).
			Fix("start a new session, or create one with --model-route %s --tool %s", a.Protocols[0], a.Name)
	}
	return routes[i], nil
}

// chooseModel returns the model that was asked for last or, where the route allows only some, one of those.
// Not every agent remembers its model. The choice is kept beside the conversations, so a fork or a rollback has it too.
func (a Agent) chooseModel(ctx context.Context, guest *link.Guest, l launch) (string, error) {
	file := inHome(".airlock/" + a.Name + "-model")
	if l.Model != "" {
		return l.Model, guest.WriteFile(ctx, file, 0o644, strings.NewReader(l.Model))
	}
	last, _, err := readPlain(ctx, guest, file, maxModelName)
	if i := slices.IndexFunc(l.route.Models, func(name string) bool { return !strings.HasSuffix(name, "*") }); i >= 0 && len(last) == 0 {
		return l.route.Models[i], err
	}
	return string(last), err
}

// readPlain takes a missing file for an empty one. It reports false for anything else but a plain file within the limit.
func readPlain(ctx context.Context, guest *link.Guest, name string, limit int64) (text []byte, ok bool, err error) {
	switch info, err := guest.Stat(ctx, name, false); {
	case fault.Is(err, fault.NotFound):
		return nil, true, nil
	case err != nil || info.Type != api.FileRegular || info.Size > limit:
		return nil, false, err
	}
	file, err := guest.ReadFile(ctx, name, 0, limit)
	if err != nil {
		return nil, false, err
	}
	defer file.Close()
	text, err = io.ReadAll(io.LimitReader(file, limit))
	return text, err == nil, err
}

func checkNoneRuns(ctx context.Context, s *session.Session) error {
	processes, err := s.Processes(ctx)
	for _, p := range processes {
		if p.Tag == processTag && p.Exit == nil {
			return fault.New(fault.Conflict, "an agent is still at work in session %s", s.ID()).
				Fix("follow it with `airlock attach %[1]s %.40[2]s`, or end it with `airlock kill %[1]s %.40[2]s`", s.ID(), p.ID)
		}
	}
	return err
}

// locate also looks where InstallFlag puts the agent.
func (a Agent) locate(ctx context.Context, lease *session.Lease) (string, error) {
	for _, dir := range append(strings.Split(lease.Complete(api.Command{}).Env["PATH"], ":"), inHome(".local/bin")) {
		program := path.Join(dir, a.Name)
		if info, err := lease.Guest.Stat(ctx, program, true); err == nil && info.Type == api.FileRegular && path.IsAbs(program) {
			return program, nil
		}
	}
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return "", fault.New(fault.Unsupported, "%s is not installed in the sandbox, and yours comes in only over the host image on this machine", a.Name).
		Fix("put it on your PATH, use an image that has it or, in one with Node, add %s", a.InstallFlag())
}

// answerFirstRun adds to a file that is the agent's own, and so is not managed. One that is
// not a plain file of JSON is left for the agent to deal with.
func (a Agent) answerFirstRun(ctx context.Context, guest *link.Guest, l launch) error {
	if a.state == nil {
		return nil
	}
	name, answers := a.state(l)
	text, ok, err := readPlain(ctx, guest, inHome(name), maxState)
	if !ok {
		return err
	}
	if state, err := decode(name, string(text)); err == nil {
		if text, err = encode(name, overlay(state, answers)); err != nil {
			return err
		}
		return guest.WriteFile(ctx, inHome(name), 0o600, bytes.NewReader(text))
	}
	return nil
}

// latestConversation goes by the sandbox's files, which holds across a rollback or a fork. It returns "" if there is none.
func (a Agent) latestConversation(ctx context.Context, guest *link.Guest) (id string, err error) {
	dir, below, _ := strings.Cut(a.transcripts, "/*")
	entries, err := guest.Survey(ctx, inHome(dir), strings.Count(below, "/")+1)
	if fault.Is(err, fault.NotFound) {
		return "", nil
	} else if err != nil {
		return "", fault.New(fault.KindOf(err), "find the conversation to continue: %w", err).Fix("begin a new one with --fresh")
	}
	uuid := regexp.MustCompile(`([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\.\w+$`)
	var latest time.Time
	for _, entry := range entries {
		isTranscript, _ := path.Match(inHome(a.transcripts), entry.Path)
		if match := uuid.FindStringSubmatch(entry.Path); isTranscript && match != nil && entry.Size > 0 && entry.Modified.After(latest) {
			id, latest = match[1], entry.Modified
		}
	}
	return id, nil
}
