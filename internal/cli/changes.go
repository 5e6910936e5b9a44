package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/project"
	"github.com/airlock-run/airlock/internal/tree"
)

// The labels in which a session carries what apply and publish need to know of its start.
const (
	headLabel   = "airlock.head"
	inputsLabel = "airlock.setup-inputs" // one on a line
)

func sessionRef(session api.Session) string { return cmp.Or(session.Name, session.ID) }

// sessionAndPaths reads the arguments [SESSION] [--] [PATH...].
func sessionAndPaths(cmd *cobra.Command, args []string) (ref string, paths []string, err error) {
	if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
		ref, args = args[0], args[1:]
	}
	for _, arg := range args {
		clean := path.Clean(filepath.ToSlash(arg))
		if clean != "." && tree.CheckPath(clean) != nil {
			return "", nil, fault.New(fault.Invalid, "%q is not a path in the workspace", arg).Fix("write it from the top of the project, such as src/main.go")
		}
		paths = append(paths, clean)
	}
	return ref, paths, nil
}

// chooseSession returns the named session, or else the only one with changes
// among those of dir, or of the nearest directory above it that has any.
func (a *app) chooseSession(ctx context.Context, c *client.Client, ref, dir string) (api.Session, error) {
	if ref != "" {
		return c.Session(ctx, ref)
	}
	here, err := a.openProject(dir)
	if err != nil {
		return api.Session{}, fault.New(fault.Invalid, "no session was named, and %w", err).Fix("name one; `airlock ls` lists them")
	}
	var sessions []api.Session
	for dir, below := here.Dir, ""; len(sessions) == 0 && dir != below; dir, below = filepath.Dir(dir), dir {
		if sessions, err = c.Sessions(ctx, api.SessionQuery{Project: dir}); err != nil {
			return api.Session{}, err
		}
	}
	var changed []api.Session
	var refs []string
	for _, session := range sessions {
		if slices.Contains([]api.State{api.StateReady, api.StateRunning, api.StateFrozen}, session.State) {
			changes, err := c.Changes(ctx, session.ID, client.ChangeOptions{})
			if err != nil && !fault.Is(err, fault.NotFound) {
				return api.Session{}, err
			}
			session.Changed = len(changes.Changes) > 0
		}
		if session.Changed {
			changed, refs = append(changed, session), append(refs, sessionRef(session))
		}
	}
	switch len(changed) {
	case 0:
		return api.Session{}, fault.New(fault.NotFound, "no session of %s has changes", here.Dir).Fix("name one; `airlock ls` lists them")
	case 1:
		return changed[0], nil
	default:
		return api.Session{}, fault.New(fault.Conflict, "%d sessions of this directory have changes", len(changed)).Fix("name one, from the newest: %s", summarize(refs))
	}
}

// projectOf returns the directory that a session's work goes back to. Only this
// user's own server is believed about that; a remote does not choose where to write.
func (a *app) projectOf(session api.Session, dir string) (*project.Project, error) {
	if dir == "" && a.remoteName() == "" {
		return a.openProject(session.Project)
	}
	target, err := a.openProject(dir)
	if err == nil && dir == "" && session.Project != "" && session.Project != target.Dir {
		return nil, fault.New(fault.Conflict, "session %s was made from %q, not from this directory", sessionRef(session), session.Project).
			Fix("go there, or say where its work belongs with --dir")
	}
	return target, err
}

// summarize lists the first few of some names.
func summarize(names []string) string {
	const shown = 8
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func summarizePaths(paths []string) string { return summarize(showPaths(paths)) }

func showPaths(paths []string) []string {
	shown := make([]string, len(paths))
	for i, name := range paths {
		shown[i] = showPath(name)
	}
	return shown
}

// showPath leaves readable names as they are.
func showPath(name string) string {
	if printable(name) == name {
		return name
	}
	return patch.Quote(name)
}

// noticeSkipped names what a copy left out, on one line for each reason.
func (a *app) noticeSkipped(skipped []tree.Skipped) {
	paths := map[string][]string{}
	for _, entry := range skipped {
		paths[entry.Reason] = append(paths[entry.Reason], entry.Path)
	}
	for _, reason := range slices.Sorted(maps.Keys(paths)) {
		a.notice("left out (%s): %s", reason, summarizePaths(paths[reason]))
	}
}

func (a *app) noticeOmissions(changes api.Changes) {
	if len(changes.LeftOut) > 0 {
		a.notice("the changes leave out %s", summarizePaths(changes.LeftOut))
	}
	if len(changes.SetupChanged) > 0 {
		a.notice("setup changed %s; that is not part of the session's changes", summarizePaths(changes.SetupChanged))
	}
}

// counted writes a number with its noun.
func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
