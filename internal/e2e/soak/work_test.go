//go:build linux

package soak

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
)

type worker struct {
	c             *client.Client
	project, site string
}

// visit is one session. It keeps its first failure.
type visit struct {
	*worker
	ctx      context.Context
	id, word string
	err      error
}

var jobs = []func(*visit){
	(*visit).command, (*visit).files, (*visit).edit, (*visit).cachedSetup, (*visit).secretSetup, (*visit).parkAndWake,
	(*visit).rollBack, (*visit).stream, (*visit).egress, (*visit).endings, (*visit).terminal,
}

func (w *worker) session(ctx context.Context, n int) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	v := &visit{worker: w, ctx: ctx, word: fmt.Sprintf("word%06d", n)}
	jobs[n%len(jobs)](v)
	if n%2 == 0 && v.err == nil {
		ended, err := w.c.End(ctx, v.id)
		if err != nil || !ended.Kept {
			return err
		}
	}
	return cmp.Or(v.err, w.c.Remove(ctx, v.id, true))
}

func (v *visit) check(err error) bool {
	v.err = cmp.Or(v.err, err)
	return v.err == nil
}

func (v *visit) want(what, want, got string) {
	if got != want {
		v.check(fmt.Errorf("%s: want %.100q, got %.300q", what, want, got))
	}
}

func (v *visit) create(request api.CreateRequest) {
	session, err := v.c.Create(v.ctx, request, client.CreateOptions{Progress: func(api.Progress) {}})
	v.id = session.ID
	v.check(err)
}

func (v *visit) createWithProject(setup ...string) {
	id, _, err := v.c.UploadDir(v.ctx, v.project)
	v.check(err)
	v.create(api.CreateRequest{Tree: id, Project: v.project, Setup: api.Setup{Commands: setup}})
}

func shell(script string) api.Command { return api.Command{Argv: []string{"sh", "-ec", script}} }

func (v *visit) run(script, want string) {
	result, err := v.c.Exec(v.ctx, v.id, api.ExecRequest{Command: shell(script)})
	v.check(err)
	v.want(script, want+" exit 0", fmt.Sprintf("%s%s exit %d", result.Stdout.Bytes(), result.Stderr.Bytes(), result.Exit.Code))
}

func (v *visit) read(body io.ReadCloser, err error) string {
	if !v.check(err) {
		return ""
	}
	defer body.Close()
	content, err := io.ReadAll(body)
	v.check(err)
	return string(content)
}

func (v *visit) command() {
	v.create(api.CreateRequest{Name: v.word, Env: map[string]string{"WORD": v.word}})
	v.run("printf $WORD", v.word)
	_, err := v.c.Sessions(v.ctx, api.SessionQuery{})
	v.check(err)
	_, err = v.c.Usage(v.ctx, v.id)
	v.check(err)
}

func (v *visit) files() {
	v.create(api.CreateRequest{})
	content := strings.Repeat(v.word, 20_000)
	v.check(v.c.WriteFile(v.ctx, v.id, "/tmp/file", 0, strings.NewReader(content)))
	v.want("the file", content, v.read(v.c.ReadFile(v.ctx, v.id, "/tmp/file")))
}

func (v *visit) edit() {
	v.createWithProject()
	v.run("cat src/1.txt; echo "+v.word+" > src/1.txt", "line 1\n")
	_, hunk, _ := strings.Cut(v.read(v.c.Patch(v.ctx, v.id, client.ChangeOptions{})), "@@\n")
	v.want("the patch", "-line 1\n+"+v.word+"\n", hunk)
}

func (v *visit) cachedSetup() {
	v.createWithProject("cp src/2.txt ~/built; export BUILT=yes")
	v.run("cat ~/built; printf $BUILT", "line 2\nyes")
}

func (v *visit) secretSetup() {
	v.create(api.CreateRequest{Setup: api.Setup{Commands: []string{`echo "key $KEY"`}, Secrets: map[string]string{"KEY": v.word}, NoCache: true}})
	log, err := v.c.SetupLog(v.ctx, v.id)
	v.check(err)
	v.want("setup's log", "key ***\n", string(log))
	v.run(`printf "$KEY"`, "")
}

func (v *visit) parkAndWake() {
	v.create(api.CreateRequest{})
	v.run("printf "+v.word+" > file", "")
	v.check(v.c.Park(v.ctx, v.id))
	v.run("cat file", v.word)
}

func (v *visit) rollBack() {
	v.createWithProject()
	_, err := v.c.Checkpoint(v.ctx, v.id, "before")
	v.check(err)
	v.run("rm -r src", "")
	_, err = v.c.Rollback(v.ctx, v.id, "before")
	v.check(err)
	v.run("cat src/3.txt", "line 3\n")
}

// converse runs a command, gives it a line, and returns all that it printed.
func (v *visit) converse(command api.Command) string {
	command.Stdin = true
	output, err := v.c.Run(v.ctx, v.id, command)
	if !v.check(err) {
		return ""
	}
	defer output.Close()
	v.check(v.c.Input(v.ctx, v.id, output.Process.ID, []byte(v.word+"\n"), false))
	var printed strings.Builder
	v.check(output.Copy(&printed, &printed))
	return printed.String()
}

func (v *visit) stream() {
	v.create(api.CreateRequest{})
	v.want("the stream", strings.Repeat(v.word+"\n", 50_000), v.converse(shell("read word; yes $word | head -50000")))
}

func (v *visit) terminal() {
	v.create(api.CreateRequest{})
	command := shell("read word; stty size")
	command.Terminal = &api.TerminalSize{Rows: 10, Cols: 40}
	v.want("the terminal", v.word+"\r\n10 40\r\n", v.converse(command))
}

func (v *visit) egress() {
	v.create(api.CreateRequest{})
	v.run("curl -sS "+v.site, "hello")
}

// endings leaves commands in each way that does not wait for them.
func (v *visit) endings() {
	v.create(api.CreateRequest{})
	timed := shell("sleep 600")
	timed.Timeout = api.Duration(10 * time.Millisecond)
	result, err := v.c.Exec(v.ctx, v.id, api.ExecRequest{Command: timed})
	v.check(err)
	v.want("a timeout", string(api.TimedOut), string(result.Exit.Reason))
	cancelled, err := v.c.Start(v.ctx, v.id, shell("sleep 600"))
	v.check(err)
	v.check(v.c.Cancel(v.ctx, v.id, cancelled.ID))
	if abandoned, err := v.c.Run(v.ctx, v.id, shell("echo started; sleep 600")); v.check(err) {
		v.check(abandoned.Close())
	}
}
