package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project"
	"github.com/airlock-run/airlock/internal/project/toolchain"
	"github.com/airlock-run/airlock/internal/tree"
)

// resultFlags say what run brings back from its session.
type resultFlags struct {
	patch, result, outputDir string
	outputs                  []string
	apply                    bool
}

func (f *resultFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&f.apply, "apply", false, "if the command succeeds, apply its changes to the project")
	flags.StringVar(&f.patch, "patch", "", "write the changes to `FILE`, for git apply")
	flags.StringArrayVar(&f.outputs, "output", nil, "copy out the files that match `GLOB`, ignored or not (repeatable)")
	flags.StringVar(&f.outputDir, "output-dir", "", "put those in `DIR` (default the project)")
	flags.StringVar(&f.result, "result", "", "write the phase, exit code, reason, timings and usage to `FILE`, as JSON")
}

// bringsWork reports whether the session holds something that the user must not lose.
func (f *resultFlags) bringsWork() bool { return f.apply || f.patch != "" || len(f.outputs) > 0 }

// check finds, before anything runs, what would fail afterwards.
func (f *resultFlags) check() error {
	for _, file := range []string{f.patch, f.result} {
		if file == "" {
			continue
		}
		parent, err := os.Stat(filepath.Dir(file))
		if self, selfErr := os.Stat(file); err != nil || !parent.IsDir() || selfErr == nil && self.IsDir() {
			return fault.New(fault.Invalid, "%s cannot be written", file).Fix("name a file in a directory that exists")
		}
	}
	if f.outputDir != "" && len(f.outputs) == 0 {
		return fault.New(fault.Invalid, "--output-dir is where the files of --output go, and there is no --output").Fix("add --output GLOB")
	}
	_, err := tree.ParseGlobs(f.outputs)
	return err
}

// save writes a result to a file, or to stdout.
func (a *app) save(file string, content io.Reader) error {
	if file != standardStream {
		return project.Save(file, 0o644, content)
	}
	_, err := io.Copy(a.stdout, content)
	return err
}

// outcome is how a run ended.
type outcome struct {
	request  api.CreateRequest
	session  api.Session // has no id if none was made
	setupLog []byte      // its end
	command  []string
	exit     *api.Exit // nil if the command did not run to an end
	err      error     // why not
}

// runResult is what --result writes.
type runResult struct {
	Session  string       `json:"session,omitempty"`
	Phase    api.Phase    `json:"phase"`
	ExitCode int          `json:"exit_code"`
	Reason   string       `json:"reason"`
	Message  string       `json:"message,omitempty"`
	Timings  []api.Timing `json:"timings"`
	Usage    api.Usage    `json:"usage"`
}

// deliver runs while the session still exists.
func (f *resultFlags) deliver(ctx context.Context, a *app, c *client.Client, o outcome) error {
	a.suggestTool(o)
	var err error
	if o.exit != nil && f.bringsWork() {
		a.busy("collecting the results")
		defer a.busy("")
		err = f.deliverWork(ctx, a, c, o)
	}
	if f.result == "" {
		return err
	}
	o.err = cmp.Or(context.Cause(ctx), o.err, err)
	var text bytes.Buffer
	if err := printJSON(&text, resultOf(context.WithoutCancel(ctx), c, o)); err != nil {
		return err
	}
	return cmp.Or(err, a.save(f.result, &text))
}

func (f *resultFlags) deliverWork(ctx context.Context, a *app, c *client.Client, o outcome) error {
	if f.patch != "" {
		text, err := c.Patch(ctx, o.session.ID, client.ChangeOptions{})
		if err != nil {
			return err
		}
		if err := errors.Join(a.save(f.patch, text), text.Close()); err != nil {
			return err
		}
	}
	edited, err := f.editedOutputs(ctx, a, c, o) // before an apply changes more
	if err != nil {
		return err
	}
	if f.apply && o.exit.Code != 0 {
		a.notice("the command failed, so nothing was applied")
	} else if f.apply {
		target, err := a.openProject(o.request.Project)
		if err != nil {
			return err
		}
		if err := a.applyChanges(ctx, c, application{session: o.session, target: target, list: a.stderr}); err != nil {
			return err
		}
	}
	if len(f.outputs) == 0 {
		return nil
	}
	files, err := a.download(ctx, c, o.session.ID, ".", f.outputs, cmp.Or(f.outputDir, o.request.Project, "."), edited)
	if err == nil && len(files) == 0 && len(edited) == 0 {
		a.notice("no file matches --output %s", summarize(f.outputs))
	}
	return err
}

// editedOutputs finds the user's own edits that --output would overwrite.
func (f *resultFlags) editedOutputs(ctx context.Context, a *app, c *client.Client, o outcome) (map[string]bool, error) {
	globs, err := tree.ParseGlobs(f.outputs)
	if err != nil || globs == nil || o.request.Project == "" || o.session.Project == "" {
		return nil, err
	}
	if f.outputDir != "" {
		if target, err := a.openProject(f.outputDir); err != nil || target.Dir != o.request.Project {
			return nil, nil //nolint:nilerr // what is no project is not this one
		}
	}
	if a.copied != nil {
		return project.Edited(ctx, o.request.Project, a.copied, globs)
	}
	return a.editedSinceStart(ctx, c, o)
}

// editedSinceStart has the server compare the project with the start of a session that an earlier command made.
func (a *app) editedSinceStart(ctx context.Context, c *client.Client, o outcome) (map[string]bool, error) {
	source, err := a.openProject(o.request.Project)
	if err != nil {
		return nil, err
	}
	now, _, err := uploadProject(ctx, c, source, func([]tree.Skipped) {})
	if err != nil || now.ID == "" {
		return nil, err
	}
	listed, err := c.Changes(ctx, o.session.ID, client.ChangeOptions{Tree: now.ID})
	if err != nil {
		return nil, err
	}
	changes, err := chosenChanges(listed, nil)
	edited := map[string]bool{}
	for _, change := range changes {
		if change.Old != nil && change.New != nil && change.New.Kind != tree.Dir {
			edited[change.Path] = true
		}
	}
	for _, path := range listed.SetupMade { // so an earlier --output put it here
		delete(edited, path)
	}
	return edited, err
}

func resultOf(ctx context.Context, c *client.Client, o outcome) runResult {
	result := runResult{Session: o.session.ID, Phase: api.PhaseAgent, Timings: []api.Timing{}}
	if o.session.State == "" {
		result.Phase = api.PhaseSetup
	}
	status, interrupted := errors.AsType[exitStatus](o.err)
	switch {
	case interrupted:
		result.ExitCode, result.Reason = int(status), string(api.Cancelled)
	case fault.Is(o.err, fault.SetupFailed):
		result.ExitCode, result.Reason, result.Message = api.ExitSetupFailed, string(fault.SetupFailed), o.err.Error()
	case o.err != nil:
		result.ExitCode, result.Reason, result.Message = api.ExitAirlock, string(fault.KindOf(o.err)), o.err.Error()
	case o.exit != nil:
		result.ExitCode, result.Reason, result.Message = o.exit.Code, string(o.exit.Reason), o.exit.Message
	}
	if o.session.ID != "" { // what cannot be had is left empty: the exit code matters more
		ctx, cancel := context.WithTimeout(ctx, cleanupPatience)
		defer cancel()
		latest, _ := c.Session(ctx, o.session.ID)
		result.Timings = append(result.Timings, latest.Timings...)
		result.Usage, _ = c.Usage(ctx, o.session.ID)
	}
	return result
}

// suggestTool names --tool when a command that the sandbox lacks is on the caller's PATH.
func (a *app) suggestTool(o outcome) {
	var name string
	if o.exit != nil && o.exit.Reason == api.NotFound {
		if name = o.command[0]; strings.ContainsAny(name, " =|;&") {
			a.notice("no shell reads the command; to use one, write -- sh -c '...'")
			return
		}
	} else if fault.Is(o.err, fault.SetupFailed) {
		// As bash, dash and env say it.
		for _, match := range regexp.MustCompile(`(?m)([\w.+-]+): (?:command )?not found\r?$|env: \W*([\w.+-]+)\W*: No such file`).FindAllSubmatch(o.setupLog, -1) {
			name = string(match[1]) + string(match[2])
		}
	}
	if name == "" {
		return
	}
	provider, image := cmp.Or(o.session.Provider, o.request.Provider, "native"), cmp.Or(o.session.Image, o.request.Image, hostImage)
	if a.seesHost(provider, image) && (toolchain.Caller{Getenv: os.Getenv, Project: o.request.Project}).Has(name) {
		a.notice("%s is on your PATH, but not in the sandbox; make the session with --tool %s", name, name)
	}
}
