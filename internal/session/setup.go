package session

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/redact"
	"github.com/airlock-run/airlock/internal/sandbox"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/workspace"
)

const (
	maxSetupLog = 2 << 20
	maxSetupEnv = 1 << 20
)

// setupPhase runs setup in a sandbox of its own. When it returns nil, that
// sandbox, its processes and its connections are gone, and no file holds a secret.
func (s *Session) setupPhase(ctx context.Context, h host, given workspace.Snapshot, secrets *plan.Secrets) error {
	b, err := s.startWith(ctx, h, api.PhaseSetup, given)
	if err != nil {
		return err
	}
	defer b.disconnect()

	started := time.Now()
	s.update(func() {
		s.moveTo(api.StateSetup, "")
		s.rec.Files.HadRoot = s.rec.Plan.Setup.Root
	})
	s.emit(api.EventSetupStarted, "")
	if err := s.save(ctx); err != nil {
		return err
	}
	log := link.NewCapture(maxSetupLog)
	err = s.runSetup(ctx, h, b, secrets, log)
	b.disconnect()
	if err == nil {
		err = s.retireSetupSandbox(ctx, h)
	}
	s.timed(api.StageSetup, "run", started)
	if err == nil {
		s.update(func() { s.moveTo(api.StateProvisioning, "") })
		s.emit(api.EventSetupFinished, "")
	}
	return errors.Join(err, s.save(ctx, func(tx *store.Tx) error { return tx.PutSetupLog(s.id, log.Output().Bytes()) }))
}

// runSetup runs the commands with the secrets, then takes the secrets away again.
func (s *Session) runSetup(ctx context.Context, h host, b *box, secrets *plan.Secrets, log io.Writer) error {
	_, rec := s.view()
	setup, masker := rec.Plan.Setup, secrets.Masker()
	if err := b.Guest.Mkdir(ctx, setupDir); err != nil {
		return err
	}
	unlinkSecretFiles, err := linkSecretFiles(ctx, b.Guest, secrets.Files)
	if err != nil {
		return err
	}

	command := api.Command{Argv: Shell(setupScript(setup.Commands, rec.Plan.Workdir)), Env: secrets.Vars, Root: setup.Root, Timeout: setup.Timeout}
	exit, err := s.streamSetup(ctx, b, command, masker, log)
	if err == nil {
		err = killAll(ctx, b)
	}
	if err == nil && setup.Root {
		err = giveFilesToUser(ctx, b, rec.Plan.Workdir)
	}
	if err != nil {
		return err
	}
	if err := checkSetupExit(ctx, b.Guest, setup, exit); err != nil {
		return err
	}
	if err := s.keepExports(ctx, b, setup.SecretNames, masker); err != nil {
		return err
	}
	if err := unlinkSecretFiles(); err != nil {
		return err
	}
	// The search runs in the sandbox, which is told what to look for.
	return checkNoSecretLeft(ctx, b, secrets.WithoutCredentials().Masker(), rec.Plan.Workdir, keepsRoot(h, &rec))
}

// streamSetup runs a command of the setup phase, and passes its output, masked, to the log and the caller.
func (s *Session) streamSetup(ctx context.Context, b *box, command api.Command, masker *redact.Masker, log io.Writer) (api.Exit, error) {
	// The guest keeps the command's timeout; this one is for a guest that does not.
	ctx, cancel := context.WithTimeoutCause(ctx, command.Timeout.Std()+time.Minute, errors.New("its sandbox stopped answering"))
	defer cancel()
	output, err := b.Guest.Run(ctx, b.complete(command))
	if err != nil {
		return api.Exit{}, err
	}
	defer output.Close()
	masked := masker.Writer(io.MultiWriter(log, setupOutput{s}))
	defer masked.Close()
	for {
		frame, err := output.Next()
		if err != nil || frame.Type == api.FrameExit {
			return output.Exit, err
		}
		if frame.Type == api.FrameStdout || frame.Type == api.FrameStderr {
			_, _ = masked.Write(frame.Payload) // neither writer can fail
		}
	}
}

type setupOutput struct{ s *Session }

func (o setupOutput) Write(data []byte) (int, error) {
	if len(data) > 0 {
		o.s.Local[setupTail]().add(data)
		o.s.progress(api.Progress{Output: data})
	}
	return len(data), nil
}

func checkSetupExit(ctx context.Context, guest *link.Guest, setup plan.Setup, exit api.Exit) error {
	text, _ := readSmallFile(ctx, guest, setupStepFile, 16)
	step, _ := strconv.Atoi(string(bytes.TrimSpace(text)))
	what := "setup"
	if step >= 1 && step <= len(setup.Commands) {
		what = fmt.Sprintf("the setup command `%.200s`", setup.Commands[step-1])
	}
	switch {
	case exit.Reason == api.TimedOut:
		return fault.New(fault.SetupFailed, "%s timed out after %s", what, setup.Timeout).Fix("raise --setup-timeout")
	case exit.Reason == api.NotFound:
		return fault.New(fault.SetupFailed, "setup needs /bin/sh, and the image has none").Fix("choose an image with a shell, or leave setup out")
	case exit.Reason == api.DiskLimit: // even if it ended before it could be stopped
		return fault.New(fault.SetupFailed, "%s failed: %s", what, exit.Message).Fix("raise --disk")
	case exit.Code != 0:
		return fault.New(fault.SetupFailed, "%s failed with %s", what, describeExit(exit))
	case step != len(setup.Commands):
		return fault.New(fault.SetupFailed, "%s ended the shell before the later commands had run", what).Fix("leave out its exit or exec")
	}
	return nil
}

// keepExports saves the variables that setup exported, for the agent phase.
func (s *Session) keepExports(ctx context.Context, b *box, secretNames []string, masker *redact.Masker) error {
	environ, err := readSmallFile(ctx, b.Guest, setupEnvFile, maxSetupEnv)
	if fault.Is(err, fault.NotFound) {
		return nil // its only command replaced the shell
	}
	if err != nil {
		return fmt.Errorf("read the variables that setup exported: %w", err)
	}
	if len(environ) == 0 {
		return fault.New(fault.SetupFailed, "the variables that setup exported could not be read").Fix("choose an image that has cat")
	}
	exported, tainted := exports(b.env, parseEnv(strings.Split(string(environ), "\x00")), secretNames, masker)
	for name, value := range exported.Set {
		if !utf8.ValidString(name + "=" + value) {
			return fault.New(fault.SetupFailed, "setup exported %.80q, which is not UTF-8", name).Fix("unset it, or keep those bytes in a file")
		}
	}
	s.update(func() { s.rec.Exported = exported })
	if len(tainted) > 0 {
		s.emit(api.EventNotice, "the agent phase does not get %s, which setup exported with a secret in it", strings.Join(tainted, ", "))
	}
	return nil
}

func readSmallFile(ctx context.Context, guest *link.Guest, path string, limit int64) ([]byte, error) {
	ctx, cancel := sandbox.Patiently(ctx)
	defer cancel()
	file, err := guest.ReadFile(ctx, path, 0, limit+1)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(content)) > limit {
		return nil, fault.New(fault.TooLarge, "they are over the limit of %s", api.Size(limit))
	}
	return content, err
}

// giveFilesToUser lets the agent phase change what a root setup wrote.
func giveFilesToUser(ctx context.Context, b *box, workdir string) error {
	// With a single uid, root is the user.
	const script = `[ "$(stat -c %u "$2")" = 0 ] || chown -hR 1000:1000 "$@"`
	argv := []string{"/bin/sh", "-c", script, "sh", workdir, api.HomeDir, setupDir}
	result, err := b.Guest.Exec(ctx, api.ExecRequest{Command: b.complete(api.Command{Argv: argv, Root: true}), MaxOutput: 512})
	if err == nil && result.Exit.Code != 0 {
		err = fault.New(fault.SetupFailed, "hand setup's files to the user: %q", result.Stderr.Bytes()).Fix("choose an image that has stat and chown")
	}
	return err
}

// retireSetupSandbox removes setup's sandbox, keeping its root filesystem's changes where the plan calls for that.
func (s *Session) retireSetupSandbox(ctx context.Context, h host) error {
	if _, rec := s.view(); keepsRoot(h, &rec) {
		layer := s.m.resourceName(provider.KindLayer)
		s.update(func() { s.rec.Layer = layer })
		if err := h.Stop(ctx, rec.Sandbox); err != nil {
			return err
		}
		if err := h.Provider.(provider.Committer).Commit(ctx, rec.Sandbox, layer, provider.Labels{Created: time.Now()}); err != nil {
			return fmt.Errorf("keep what setup installed: %w", err)
		}
	}
	return s.removeSandbox(ctx, sandbox.Killed)
}
