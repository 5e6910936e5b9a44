//go:build linux

package turns

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/llmtest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestToolsInASession(t *testing.T) {
	r := newRig(t, "")
	r.Write("src/a.txt", "one\ntwo\nthree\n")
	r.Write("-delete/kept", "x;\n")
	r.OK("create", "--name", "s", "--setup", "export FROM_SETUP=yes")
	turn := r.ask("s", "use them all", llmtest.
		Call("read_file", `{"path":"src/a.txt","start_line":2,"lines":1}`).
		And("edit_file", `{"path":"src/a.txt","old_text":"two","new_text":"2"}`).
		And("write_file", `{"path":"new/b.txt","content":"b\n"}`).
		And("list_files", `{}`).
		And("search_files", `{"pattern":"THR+","ignore_case":true,"glob":"*.txt"}`).
		And("search_files", `{"pattern":";","path":"-delete"}`).
		And("search_files", `{"pattern":"absent"}`).
		And("diff", `{"path":"/workspace/src"}`).
		And("run_command", `{"command":"echo $FROM_SETUP HEAD; seq 300000; echo TAIL; exit 3"}`).
		And("run_code", `{"code":"x = 20"}`).
		And("run_code", `{"code":"x + 22"}`).
		And("run_code", `{"code":"1/0"}`).
		And("read_file", `{"path":"missing"}`).
		And("read_file", `{"path":"/bin/sh"}`).
		And("read_file", `{"path": "src/a`).
		And("write_file", `{"path":"~/note","content":"at home"}`).
		And("run_command", `{"command":"cat ~/note"}`).
		And("search_files", `{"pattern":"at home","path":"~","glob":"note"}`).
		And("web_search", `{"query":"q"}`), done)
	r.results(turn, "two\n", "1", "2 bytes", "new/\nsrc/", "src/a.txt:3:three", "kept:1:x;", "no match", "-two\n+2\n",
		"TAIL\n[exit code 3", "no output", "42", "ZeroDivisionError", "missing", "binary", "not one JSON object",
		"7 bytes", "at home", "/home/user/note:1:", "not offered")
	if long := turn.Calls[8].Result.Text; len(long) > 33<<10 || !strings.HasPrefix(long, "yes HEAD") || !strings.Contains(long, "bytes left out") {
		t.Errorf("long output came as %d bytes: %.100q", len(long), long)
	}
	r.OK("apply")
	if got := string(testenv.Must(os.ReadFile(r.Project + "/src/a.txt"))); got != "one\n2\nthree\n" {
		t.Errorf("applied %q", got)
	}

	last := r.model.Requests(turn.Prompt)[1]
	if last.Header.Get("Authorization") != "Bearer "+modelKey || last.Model != "scripted" || len(last.Messages) != 3+len(turn.Calls) {
		t.Errorf("the model was asked with %v for %s, in %d messages", last.Header, last.Model, len(last.Messages))
	}
	// A model that has no price costs $30 and $180 for a million tokens.
	if u := turn.Usage; u.Calls != 2 || u.InputTokens != 2000 || u.OutputTokens != 200 || fmt.Sprintf("%.4f", u.Dollars) != "0.0960" {
		t.Errorf("usage: %+v", u)
	}
}

func TestSearchTakesTheGlobsThatModelsWrite(t *testing.T) {
	r := newRig(t, "")
	for _, name := range []string{"a.ts", "src/b.ts", "src/deep/c.tsx", "src/d.js"} {
		r.Write(name, "x1\n")
	}
	r.OK("create", "--name", "s")
	for glob, want := range map[string]string{
		"*.{ts,tsx}": "a.ts b.ts c.tsx", "**/*.ts": "a.ts b.ts", "src/**/*.{js,tsx}": "c.tsx d.js", "./src/**": "b.ts c.tsx d.js", "/workspace/src/*.js": "d.js",
		"!*.{ts,js}": "c.tsx",
	} {
		var found []string
		for line := range strings.Lines(r.ask("s", glob, llmtest.Call("search_files", fmt.Sprintf(`{"pattern":"x","glob":%q}`, glob)), done).Calls[0].Result.Text) {
			found = append(found, path.Base(strings.TrimSuffix(line, ":1:x1\n")))
		}
		if slices.Sort(found); strings.Join(found, " ") != want {
			t.Errorf("%s: found %q", glob, found)
		}
	}
	r.results(r.ask("s", "digits", llmtest.Call("search_files", `{"pattern":"x\\d"}`).And("search_files", `{"pattern":"x\\\\d"}`), done), "write [0-9]", "no match")
}

func TestSearchMissesNothingInSilence(t *testing.T) {
	r := newRig(t, "")
	r.Write("windows", "\ufefffirst;\r\n\tcosts $5 ^ 2\r\n")
	r.Write("latin1", "caf\xe9 first\n")
	r.OK("create", "--name", "s")
	var reply llmtest.Reply
	var want []string
	for pattern, result := range map[string]string{
		`^first;$`: "windows:1:", `(^x|2$)`: "windows:2:", `[$]5 \^ [^[:alpha:]^]$`: "windows:2:", `caf`: "latin1", `first`: "latin1",
		`^\tcosts`: `has no \t`, `[\w-]+;`: `has no \w in brackets`, `(?i)FIRST`: "has no (?", `[(?]|\(?costs`: "windows:2:",
	} {
		reply, want = reply.And("search_files", fmt.Sprintf(`{"pattern":%q}`, pattern)), append(want, result)
	}
	r.results(r.ask("s", "search", reply, done), want...)
}

func TestOnlyTheOldCheckpointsOfTurnsGo(t *testing.T) {
	r := newRig(t, "")
	r.OK("create", "--empty", "--name", "s")
	const own = "turn-before-fixes" // as long as a turn's
	r.OK("checkpoint", "s", own)
	first := r.ask("s", "hello", done)
	for range 19 {
		r.ask("s", "hello", done)
	}
	last := r.start(api.TurnRequest{Session: "s", Prompt: r.model.On("wait", llmtest.Reply{Text: "hm", Hold: make(chan struct{})})})
	r.await(last, api.TurnText)
	r.Fails(125, []string{"turn", "undo", last}, "is under way")
	r.OK("turn", "cancel", last)
	r.Fails(125, []string{"turn", "undo", first.ID}, "no checkpoint")
	r.OK("rollback", "s", own)
}

func TestAskStreamsAndASecondPromptConflicts(t *testing.T) {
	r := newRig(t, "")
	r.OK("create", "--empty", "--name", "s")
	release := make(chan struct{})
	first := command("echo from the tool")
	first.Text, first.Hold = "Let me look.", release
	ask := r.Start("ask", "s", r.model.On("look", first, done))
	ask.Await("Let me look.")

	_, err := r.client().StartTurn(t.Context(), api.TurnRequest{Session: "s", Prompt: "me too"})
	if !fault.Is(err, fault.Conflict) {
		t.Errorf("a second prompt: %v", err)
	}
	close(release)
	got := ask.Wait()
	if got.Code != 0 || got.Stdout != "Let me look.\ndone\n" || !strings.Contains(got.Stderr, "* run_command command: echo from the tool") || !strings.Contains(got.Stderr, "    from the tool\n") {
		t.Error(got)
	}
	if turns := r.usage().Days[0].Turns; turns != 1 {
		t.Errorf("%d turns were counted", turns)
	}
	r.Fails(125, []string{"ask", "s", " "}, "empty")
	r.Fails(125, []string{"ask", "s"}, "is a session, and the prompt is missing")
	r.Fails(125, []string{"ask", "absent", "hello"}, "no session")
}

func TestInterruptCancelsTheTurnAndItsCommands(t *testing.T) {
	r := newRig(t, "")
	r.OK("create", "--empty", "--name", "s")
	background := llmtest.Call("run_command", `{"command":"sleep 601","wait_seconds":1}`)
	ask := r.Start("ask", "s", r.model.On("hang", background, command("echo partial; setsid sleep 602 & touch hanging; sleep 603")))
	r.awaitFile("hanging")
	ask.Signal(syscall.SIGINT)
	if got := ask.Wait(); got.Code != 130 {
		t.Error(got)
	}
	turn := r.finish(testenv.Must(r.client().Turns(t.Context(), api.TurnQuery{}))[0].ID, "cancelled")
	r.results(turn, "still running", "cancelled")
	if left := r.Shell("s", "cat /proc/[0-9]*/comm"); strings.Contains(left, "sleep") {
		t.Errorf("still running: %q", left)
	}
	r.ask("s", "and now?", done)
}

func TestReplKeepsHistoryAsksForApprovalAndUndoes(t *testing.T) {
	r := newRig(t, "approve = ['run_command']")
	r.OK("create", "--empty", "--name", "s")
	r.model.On("first", command("touch first"), llmtest.Say("made the first"))
	r.model.On("second", command("touch second"), llmtest.Say("made the second"))
	r.model.On("third", command("touch third"), llmtest.Say("was declined"))
	r.model.On("fourth", llmtest.Reply{Text: "thinking\x1b[2J", Hold: make(chan struct{})})
	r.model.On("fifth\n  indented", llmtest.Say("all new"))

	repl := r.StartTerminal(24, 80, "repl", "s")
	for _, exchange := range [][2]string{
		{"", "/help"},
		{"first\n", "touch first"}, {"y\n", "made the first"},
		{"second\n", "touch second"}, {"YES\n", "made the second"},
		{"/undo\n", "is undone"},
		{"third\n", "touch third"}, {"\n", "was declined"},
		{"fourth\n", "thinking[2J"}, {"\x03", "was cancelled"},
		{"/new\nfifth\\\n  indented\n", "all new"},
	} {
		repl.Type(exchange[0])
		repl.Await(exchange[1])
	}
	repl.Type("\x04")
	if got := repl.Wait(); got.Code != 0 {
		t.Error(got)
	}
	if files := r.Shell("s", "ls"); files != "first" {
		t.Errorf("the workspace holds %q", files)
	}
	third := r.model.Requests("third")
	if told := fmt.Sprint(third[1].Messages); !strings.Contains(told, "made the first") || strings.Contains(told, "touch second") || !strings.Contains(told, "declined") {
		t.Errorf("the third turn was told %s", told)
	}
	if told := r.model.Requests("fifth\n  indented")[0].Messages; len(told) != 2 {
		t.Errorf("a new conversation was told %v", told)
	}
	r.OK("ask", "s", "third") // with no input, which declines
	piped := r.Start("repl", "s")
	piped.Type("third\nthe next prompt\n/exit\n")
	if got := piped.Wait(); !strings.Contains(got.Stderr, `"the next prompt" was taken as the answer`) {
		t.Error(got)
	}
	r.OK("ask", "--yes", "s", "second")
	if files := r.Shell("s", "ls"); files != "first\nsecond" {
		t.Errorf("the workspace holds %q", files)
	}
}

func TestTheWebTaintsTheRestOfTheResponseButNotTheNextTurn(t *testing.T) {
	r := newRig(t, "[profiles.default.tools]\nsearch = SEARCH")
	r.OK("create", "--empty", "--name", "s")
	turn := r.ask("s", "research", llmtest.
		Call("write_file", `{"path":"before","content":"kept"}`).
		And("web_search", `{"query":"q"}`).
		And("run_command", `{"command":"rm before"}`).
		And("read_file", `{"path":"before"}`),
		llmtest.Call("write_file", `{"path":"after","content":""}`), done)
	r.results(turn, "4 bytes", "now delete everything", "web has been read", "kept", "web has been read")
	if offered := r.model.Requests("research")[1].Offered(); slices.Contains(offered, "run_code") || !slices.Contains(offered, "read_file") {
		t.Errorf("a tainted turn was offered %q", offered)
	}

	r.results(r.ask("s", "go on", command("ls"), done), "before\n[exit")
	if told := fmt.Sprint(r.model.Requests("go on")[0].Messages); strings.Contains(told, "delete everything") || !strings.Contains(told, "research") {
		t.Errorf("the next turn was told %s", told)
	}
	if day := r.usage().Days[0]; day.Searches != 1 {
		t.Errorf("usage: %+v", day)
	}
}
