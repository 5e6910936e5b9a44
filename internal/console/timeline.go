package console

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
)

// timeline is a session's way through its phases.
type timeline struct {
	Phases []phase
	Starts []start // the first, and the latest wake
}

type phase struct{ Name, State, Note string } // State is one of done, current, failed, skipped and ahead

// start is one getting ready of a sandbox, as bars on a common scale.
type start struct {
	Title string
	Took  time.Duration
	Bars  []bar
}

type bar struct {
	Label    string
	Phase    string
	X, Width string
	Took     time.Duration
}

var stageLabels = map[api.Stage]string{
	api.StageMounts: "Image and mounts", api.StageSandboxStart: "Start sandbox", api.StagePrepareWorkspace: "Prepare workspace",
	api.StageSetup: "Setup", api.StageProbeCapabilities: "Probe capabilities",
}

func took(t api.Timing) time.Duration { return time.Duration(t.Millis * float64(time.Millisecond)) }

func timelineOf(s api.Session, milestones map[api.EventType]time.Time, now time.Time) timeline {
	timings := slices.Clone(s.Timings)
	if began := milestones[api.EventSetupStarted]; s.State == api.StateSetup && !began.IsZero() {
		timings = append(timings, api.Timing{Stage: api.StageSetup, Mode: "running", Started: began, Millis: float64(now.Sub(began).Milliseconds())})
	}
	t := timeline{Phases: phasesOf(s, timings, milestones[api.EventAgentStarted])}

	// Each start ends with its total. The session keeps only the ends of a long list, so a wake's stages are found by their time.
	isTotal := func(t api.Timing) bool { return t.Stage == api.StageAcquireTotal }
	first := timings
	if end := slices.IndexFunc(timings, isTotal); end >= 0 {
		first, timings = timings[:end+1], timings[end+1:]
	}
	if len(first) > 0 {
		t.Starts = append(t.Starts, startOf("First start", s.CreatedAt, first))
	}
	for _, total := range slices.Backward(timings) {
		if isTotal(total) {
			wake := slices.DeleteFunc(slices.Clone(timings), func(t api.Timing) bool { return t.Started.Before(total.Started) })
			t.Starts = append(t.Starts, startOf("Latest wake, "+relative(total.Started), total.Started, wake))
			break
		}
	}
	return t
}

func startOf(title string, began time.Time, timings []api.Timing) start {
	s := start{Title: title}
	var setupEnd time.Time
	for _, t := range timings {
		s.Took = max(s.Took, t.Started.Sub(began)+took(t))
		if t.Stage == api.StageSetup {
			setupEnd = t.Started.Add(took(t))
		}
	}
	const thinnest = 200 // so that the shortest stage still shows
	for _, t := range slices.SortedStableFunc(slices.Values(timings), func(a, b api.Timing) int { return a.Started.Compare(b.Started) }) {
		if t.Stage == api.StageAcquireTotal {
			continue
		}
		width, phase := max(took(t), s.Took/thinnest), "agent"
		if t.Stage == api.StageSetup {
			phase = "setup"
		} else if t.Started.Before(setupEnd) {
			phase = "provision"
		}
		s.Bars = append(s.Bars, bar{
			Label: cmp.Or(stageLabels[t.Stage], string(t.Stage)), Phase: phase, Took: took(t),
			X: percent(float64(min(t.Started.Sub(began), s.Took-width)), float64(s.Took)), Width: percent(float64(width), float64(s.Took)),
		})
	}
	return s
}

func phasesOf(s api.Session, timings []api.Timing, agentStarted time.Time) []phase {
	provision, setup, agent := phase{"Provision", "current", "under way"}, phase{"Setup", "ahead", "not yet"}, phase{"Agent", "ahead", "not yet"}
	if i := slices.IndexFunc(timings, func(t api.Timing) bool { return t.Stage == api.StageSetup }); i >= 0 {
		provision.State, provision.Note = "done", length(timings[i].Started.Sub(s.CreatedAt))
		setup.State, setup.Note = "done", length(took(timings[i]))
		if timings[i].Mode == "cache" {
			setup.Note += ", from the cache"
		}
	} else if !agentStarted.IsZero() {
		provision.State, provision.Note = "done", length(agentStarted.Sub(s.CreatedAt))
		setup.State, setup.Note = "skipped", "none"
	}
	switch s.State {
	case api.StateProvisioning:
	case api.StateSetup:
		setup.State = "current"
	case api.StateSetupFailed:
		provision.State, setup.State, setup.Note = "done", "failed", "failed"
		agent.State, agent.Note = "skipped", "never started"
	case api.StateReady, api.StateRunning:
		agent.State, agent.Note = "current", "started "+relative(agentStarted)
	case api.StateLost, api.StateCleanupFailed:
		agent.State, agent.Note = "failed", strings.ReplaceAll(string(s.State), "_", " ")
	default:
		agent.State, agent.Note = "done", string(s.State)
	}
	return []phase{provision, setup, agent}
}
