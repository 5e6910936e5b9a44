package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project"
	"github.com/airlock-run/airlock/internal/project/apply"
	"github.com/airlock-run/airlock/internal/tree"
)

func (a *app) applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply [SESSION] [-- PATH...]",
		Short: "Merge a session's changes into the project",
		Long: `Merge a session's changes into the directory that it was made from, keeping the edits
that you have made since. It changes every file or none, and leaves git's index alone.
SESSION may be left out when just one session of this directory has changes.`,
		Example:           "  airlock apply\n  airlock apply dev --check\n  airlock apply dev -- src README.md\n  airlock apply --undo",
		Args:              arguments("[SESSION]", "[PATH...]"),
		ValidArgsFunction: a.completeSession,
	}
	check := cmd.Flags().Bool("check", false, "say what would happen, and change nothing")
	undo := cmd.Flags().Bool("undo", false, "take back the project's last apply")
	redo := cmd.Flags().Bool("redo", false, "take back the last --undo, even if the session is gone")
	dir := dirFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		ctx := cmd.Context()
		ref, paths, err := sessionAndPaths(cmd, args)
		if err != nil {
			return err
		}
		reverse := *undo || *redo
		if reverse && (*check || len(paths) > 0 || *undo == *redo) {
			return fault.New(fault.Invalid, "--undo and --redo each take back one whole step").Fix("pass one of them, without --check or paths")
		}
		a.busy("applying the changes")
		defer a.busy("")
		var session api.Session
		if !reverse || ref != "" {
			if session, err = a.chooseSession(ctx, c, ref, *dir); err != nil {
				return err
			}
		}
		target, err := a.projectOf(session, *dir)
		if err != nil {
			return err
		}
		switch {
		case *undo:
			return target.Write(ctx, func(to apply.Target) error { return a.undoApply(ctx, c, to, session) })
		case *redo:
			return target.Write(ctx, func(to apply.Target) error {
				result, _, err := to.Redo(ctx, session.ID)
				if err == nil {
					listApplied(a.stdout, result)
				}
				return err
			})
		}
		return a.applyChanges(ctx, c, application{session: session, target: target, paths: paths, check: *check, list: a.stdout})
	})
	return cmd
}

// application is one use of apply.
type application struct {
	session api.Session
	target  *project.Project
	paths   []string
	check   bool
	list    io.Writer // for the names of the files
}

func (a *app) applyChanges(ctx context.Context, c *client.Client, job application) error {
	id, ref := job.session.ID, sessionRef(job.session)
	listed, err := c.Changes(ctx, id, client.ChangeOptions{Paths: job.paths})
	if err != nil {
		return err
	}
	changes, err := chosenChanges(listed, job.paths)
	if err != nil {
		return err
	}
	a.noticeOmissions(listed) // it may explain a conflict
	addWhatSetupMade(changes, listed.SetupMade, job.target)
	fetch := func(hashes []tree.Hash, store func(tree.Hash, io.Reader) error) error {
		return c.Contents(ctx, id, hashes, store)
	}
	var result apply.Result
	err = job.target.Write(ctx, func(to apply.Target) (err error) {
		if to.Interrupted() {
			a.notice("first taking back an apply that was cut short")
		}
		if job.check {
			result, err = to.Check(changes, fetch)
		} else {
			result, err = to.Apply(ctx, changes, fetch, id)
		}
		return err
	})
	if fault.Is(err, fault.Conflict) && fault.HintOf(err) == "" {
		return fault.New(fault.Conflict, "%w", err).Fix("apply the other files with `airlock apply %s -- PATH...`, or merge with git after `airlock publish %s`", ref, ref)
	} else if err != nil {
		return err
	}
	if !job.check && len(changes) > 0 {
		wroteNothing := len(result.Changes) == 0 // so --undo still takes back the apply before
		if err := c.MarkApplied(context.WithoutCancel(ctx), id, listed.Tree, job.paths, wroteNothing); err != nil {
			a.notice("session %s still lists the changes as unapplied: %s", ref, err)
		}
	}

	files := listApplied(job.list, result)
	if len(result.Skipped) > 0 {
		a.notice("left out (named pipes): %s", summarizePaths(result.Skipped))
	}
	if steering := project.SteersSetup(result.Changes, strings.FieldsFunc(job.session.Labels[inputsLabel], func(r rune) bool { return r == '\n' })); len(steering) > 0 {
		a.notice("review before the next run, since they decide what setup does with its network and secrets: %s", strings.Join(showPaths(steering), ", "))
	}
	switch {
	case len(result.Changes) == 0:
		a.notice("session %s has nothing that %s lacks", ref, job.target.Dir)
	case job.check:
		a.notice("%s would apply cleanly to %s", counted(files, "file"), job.target.Dir)
	default:
		a.notice("applied %s to %s; `airlock apply --undo` takes that back", counted(files, "file"), job.target.Dir)
	}
	return nil
}

// chosenChanges keeps the server to the paths that the user chose, and refuses one that has no change.
func chosenChanges(listed api.Changes, paths []string) ([]tree.Change, error) {
	var changes []tree.Change
	chosen := tree.Within(paths)
	for _, one := range listed.Changes {
		change, err := tree.ChangeOf(one)
		if err != nil {
			return nil, err
		}
		if chosen(change.Path) {
			changes = append(changes, change)
		}
	}
	for _, path := range paths {
		within := tree.Within([]string{path})
		if !slices.ContainsFunc(changes, func(c tree.Change) bool { return within(c.Path) }) {
			return nil, fault.New(fault.NotFound, "the session has no changes to %s", showPath(path)).Fix("see its changes with `airlock diff --stat`")
		}
	}
	return changes, nil
}

// addWhatSetupMade turns a change to a file that only the session has, such as a new lockfile, into its addition.
func addWhatSetupMade(changes []tree.Change, made []string, target *project.Project) {
	for i, change := range changes {
		if _, found := slices.BinarySearchFunc(made, change.Path, tree.Compare); found && change.New != nil && !target.Has(change.Path) {
			changes[i].Old = nil
		}
	}
}

// listApplied names the files, and returns their number.
func listApplied(w io.Writer, result apply.Result) (files int) {
	var text strings.Builder
	for _, change := range result.Changes {
		if letter := changeLetter(change); letter != "" {
			files++
			text.WriteString(letter + "  " + showPath(change.Path))
			if _, merged := slices.BinarySearchFunc(result.Merged, change.Path, tree.Compare); merged {
				text.WriteString(" (merged with your edits)")
			}
			text.WriteByte('\n')
		}
	}
	fmt.Fprint(w, text.String())
	return files
}

// undoApply takes back the last apply, which must be of the session if that has an id.
func (a *app) undoApply(ctx context.Context, c *client.Client, to apply.Target, session api.Session) error {
	if to.Interrupted() {
		if err := to.Recover(); err != nil {
			return err
		}
		a.notice("took back an apply that was cut short")
		return nil
	}
	result, id, err := to.Undo(ctx, session.ID)
	if err != nil {
		return err
	}
	a.notice("took back the changes to %s in %s", counted(listApplied(a.stdout, result), "file"), to.Dir)
	if err := c.UnmarkApplied(ctx, id); fault.Is(err, fault.NotFound) {
		a.notice("session %s is not on this server any more; `airlock apply --redo` brings its changes back", id)
	} else if err != nil && !fault.Is(err, fault.Conflict) { // --redo leaves them listed
		a.notice("session %s still counts them as applied: %s", id, err)
	}
	return nil
}
