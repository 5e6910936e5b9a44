package interpreter_test

import (
	"encoding/base64"
	"fmt"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

type fixture struct {
	*testing.T
	home    *e2e.Home
	client  *client.Client
	session string
}

func start(t *testing.T, settings string, setup ...string) fixture {
	t.Parallel()
	for _, program := range []string{"/usr/bin/python3", "/usr/bin/node"} {
		testenv.Program(t, program)
	}
	h := e2e.New(t)
	h.Configure(settings)
	c := h.Client()
	request := api.CreateRequest{Setup: api.Setup{Commands: setup}}
	created, err := c.Create(t.Context(), request, client.CreateOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return fixture{t, h, c, created.ID}
}

// transcript runs code and writes its events as text, with a label wherever their type changes.
func (f fixture) transcript(request api.CodeRequest) (text string, results []api.CodeResult) {
	f.Helper()
	var last api.CodeEventType
	for event, err := range f.client.RunCode(f.Context(), f.session, request) {
		switch {
		case err != nil:
			f.Fatalf("%.200s: %v", request.Code, err)
		case event.Result != nil:
			text, results = text+"[result]"+event.Result.Formats["text/plain"], append(results, *event.Result)
		case event.Error != nil:
			text += fmt.Sprintf("[error]%s: %s\n%s", event.Error.Name, event.Error.Value, event.Error.Traceback)
		case event.Type == last:
			text += event.Text
		case event.Type != api.CodeStarted:
			text += "[" + string(event.Type) + "]" + event.Text
		}
		last = event.Type
	}
	return text, results
}

// expect requires a transcript, in which … stands for any text.
func (f fixture) expect(request api.CodeRequest, want string) {
	f.Helper()
	got, _ := f.transcript(request)
	rest, ok := got, true
	parts := strings.Split(want, "…")
	for i, part := range parts {
		before, after, found := strings.Cut(rest, part)
		rest, ok = after, ok && found && (i > 0 || before == "")
	}
	if !ok || rest != "" && !strings.HasSuffix(want, "…") {
		f.Errorf("%.200s\n got %.2000q\nwant %.2000q", request.Code, got, want)
	}
}

func TestLanguages(t *testing.T) {
	f := start(t, "", "export FROM_SETUP=yes")
	long := strings.Repeat("é", 300_000)
	for language, steps := range map[api.Language][][2]string{
		api.Python: {
			{"x = 20", ""},
			{"print('a', end=''); x + 1", "[stdout]a[result]21"},
			{"\uFEFFif x:\r\n  x += 1\r\nx;", ""},
			{"import os, sys; print(os.environ['FROM_SETUP'], repr(sys.stdin.read()), file=sys.stderr)", "[stderr]yes ''\n"},
			{"os.system('echo child')", "[stdout]child\n[result]0"},
			{"def f():\n  1/0\nf()", "[error]ZeroDivisionError: division by zero\nTraceback (most recent call last):\n  File \"<cell 6>\", line 3…1/0…"},
			{"def (", "[error]SyntaxError…"},
			{"sys.exit(3)", "[error]SystemExit: 3…"},
			{"import asyncio\nawait asyncio.sleep(0, x)", "[result]21"},
			{"import multiprocessing as m\ndef g(n): return n * x\nwith m.Pool(2) as p: r = p.map(g, [1, 2])\nr", "[result][21, 42]"},
			{"import inspect; print(inspect.getsource(g), end='')", "[stdout]def g(n): return n * x\n"},
			{"!echo bang\ndisplay(1, 'two')", "[stdout]bang\n[result]1[result]'two'"},
			{"t = '''\n!kept\n'''\nn = (7\n%4)\nfor i in [n]:\r\n  got = !echo {i + 1} $n $FROM_SETUP \\\n ${UNSET}x\nt, got", "[result]('\\n!kept\\n', ['4 3 yes x'])"},
			{"1; # hidden", ""},
			{"1 # shown;", "[result]1"},
			{"%%writefile /tmp/m.py\nimport sys; given = sys.argv[1:]", "[stdout]Writing /tmp/m.py\n"},
			{"%cd /tmp\n%env A=b\n%config X.y = 1\n%run m.py c\nd = %pwd\n%cat m.py | wc -l\ngiven, d, os.environ['A']", "[stdout]1\n[result](['c'], '/tmp', 'b')"},
			{"%%time\nk = 2\nk", "[stdout]Wall time: …[result]2"},
			{"%%capture out\nprint('quiet')", ""},
			{"%timeit -n 1 time_taken = out.stdout", "[stdout]… s per loop…"},
			{"%%bash\necho $A; exit 2", "[stdout]b\n[error]CalledProcessError…"},
			{"%nothing", "[error]UsageError: the interpreter has no magic %nothing…"},
			{"s = '" + long + "'; print(s); s", "[stdout]" + long + "\n[result]'" + long + "'"},
			{"os._exit(9)", "[error]ContextLost: …exit code 9…restarted, state lost\n"},
			{"'x' in dir()", "[restarted]…restarted, state lost…[result]False"},
			{"for name in 'token', 'traceback', 'mine': open(name + '.py', 'w').close()\nimport mine; 1/0", "[error]ZeroDivisionError…"},
		},
		api.JavaScript: {
			{"const x = 20", ""},
			{"const x = 21; console.log(process.env.FROM_SETUP); x", "[stdout]yes\n[result]21"},
			{"await new Promise(r => setTimeout(r, 5, {x}))", "[result]{ x: 21 }"},
			{"import os, { EOL as eol } from 'node:os'\nimport * as p from 'path';\n[os.type(), eol, p.sep, require('fs').readFileSync(0, 'utf8')]", "[result][ 'Linux', '\\n', '/', '' ]"},
			{"function f() { throw new RangeError('far') }; f()", "[error]RangeError: far\nRangeError: far\n    at f (cell-…"},
			{"let (", "[error]SyntaxError…"},
			{"Promise.reject(7)", "[error]Error: 7…"},
			{"export const e = 3; e", "[result]3"},
			{"import os from 'os'; import fs from 'fs'\r\nconst text = `\nimport a from 'b'\nexport const c = 1`; export { text }; console.log(text)", "[stdout]\nimport a from 'b'\nexport const c = 1\n"},
			{"const fs = require('fs'); console.log('once'); eval('export let a')", "[stdout]once\n[error]SyntaxError…"},
			{"10n ** 20n", "[result]100000000000000000000n"},
			{"const s = '" + long + "'; console.log(s); s", "[stdout]" + long + "\n[result]'" + long + "'"},
		},
		api.Bash: {
			{"declare x=20; f() { echo $((x + 1)) $FROM_SETUP; }; cd /tmp", ""},
			{"f; pwd; cat", "[stdout]21 yes\n/tmp\n"},
			{"(exit 3)", "[error]ExitStatus: 3\n"},
			{"if", "[stderr]…syntax error…[error]ExitStatus: 2\n"},
			{"echo $x", "[stdout]20\n"},
		},
	} {
		for _, step := range steps {
			f.expect(api.CodeRequest{Language: language, Code: step[0]}, step[1])
		}
	}
	for language, code := range map[api.Language]string{
		api.Python: "import os; print(os.getenv('ONCE', ''), os.getenv('USER'))", api.Bash: `echo "$ONCE $USER"`,
		api.JavaScript: "console.log(process.env.ONCE ?? '', process.env.USER)",
	} {
		f.expect(api.CodeRequest{Language: language, Code: code, Env: map[string]string{"ONCE": "a=b\nc", "USER": "other"}}, "[stdout]a=b\nc other\n")
		f.expect(api.CodeRequest{Language: language, Code: code}, "[stdout] user\n")
	}
}

func TestTimeoutKeepsStateOrSaysThatItIsLost(t *testing.T) {
	f := start(t, "")
	const kept, lost = "…[error]TimeoutError: …keeps its state…", "[error]TimeoutError: …restarted, state lost\n"
	for _, c := range []struct {
		language                 api.Language
		set, endless, get, after string
	}{
		{api.Python, "x = 1", "while True: pass", "print(x)", kept},
		{api.Python, "x = 1", "import subprocess; subprocess.run(['sleep', '600'])", "print(x)", kept},
		{api.JavaScript, "var x = 1", "for (;;);", "console.log(x)", kept},
		{api.JavaScript, "var x = 1", "await new Promise(() => {})", "console.log(x)", kept},
		{api.JavaScript, "var x = 1", "new Promise(() => {})", "console.log(x)", kept},
		{api.Bash, "x=1", "while :; do :; done", "echo $x", kept},
		{api.Bash, "x=1", "f() { while :; do sleep 600; done; }; while :; do f; done; x=2", "echo $x", kept},
		{api.Python, "import signal; signal.signal(2, signal.SIG_IGN); x = 1", "while True: signal.pause()", "print(globals().get('x'))", lost},
	} {
		f.expect(api.CodeRequest{Language: c.language, Code: c.set}, "")
		f.expect(api.CodeRequest{Language: c.language, Code: c.endless, Timeout: api.Duration(300 * time.Millisecond)}, c.after)
		f.expect(api.CodeRequest{Language: c.language, Code: c.get}, map[string]string{kept: "[stdout]1\n", lost: "[restarted]…restarted, state lost…[stdout]None\n"}[c.after])
	}
}

func TestContextsOutliveTheirCallerAndTheServer(t *testing.T) {
	f := start(t, "")
	own, err := f.client.CreateContext(t.Context(), f.session, api.CodeContext{Dir: "/tmp"})
	if err != nil {
		t.Fatal(err)
	}
	in := func(code string) api.CodeRequest { return api.CodeRequest{Context: own.ID, Code: code} }
	f.expect(in("import os, time; x = 1; os.getcwd()"), "[result]'/tmp'")
	f.expect(api.CodeRequest{Code: "'x' in dir()"}, "[result]False")
	for _, leave := range []func(){func() {}, f.home.KillServer} {
		for event, err := range f.client.RunCode(t.Context(), f.session, in("print(0); time.sleep(600)")) {
			testenv.Check(t, err)
			if event.Type == api.CodeStdout {
				leave()
				break
			}
		}
		f.home.OK("ls")
		f.expect(in("x"), "[result]1")
	}
	if state := f.home.JSON[api.Session]("status", f.session).State; state != api.StateReady {
		t.Errorf("a session with only contexts is %s", state)
	}

	if err := f.client.RestartContext(t.Context(), f.session, own.ID); err != nil {
		t.Fatal(err)
	}
	f.expect(in("'x' in dir()"), "[result]False")
	if err := f.client.RemoveContext(t.Context(), f.session, own.ID); err != nil {
		t.Fatal(err)
	}
	if left, err := f.client.Contexts(t.Context(), f.session); err != nil || len(left) != 1 || left[0].ID != "python" {
		t.Errorf("contexts: %v, %v", left, err)
	}
	for kind, request := range map[fault.Kind]api.CodeRequest{fault.NotFound: in("1"), fault.Invalid: {Language: "cobol"}} {
		for _, err := range f.client.RunCode(t.Context(), f.session, request) {
			if !fault.Is(err, kind) {
				t.Errorf("%+v: want %s, got %v", request, kind, err)
			}
		}
	}
}

func TestContextsDoNotKeepASessionAwake(t *testing.T) {
	f := start(t, "[pool]\nidle = '1s'")
	f.expect(api.CodeRequest{Code: "import time; x = 1; time.sleep(1.5); x"}, "[result]1")
	testenv.Eventually(t, "the session to park", func() bool {
		info, _ := f.client.Session(t.Context(), f.session)
		return info.State == api.StateParked
	})
	f.expect(api.CodeRequest{Code: "'x' in dir()"}, "[restarted]…restarted, state lost…[result]False")
}

func TestTypeScript(t *testing.T) {
	t.Parallel()
	node, err := filepath.EvalSymlinks(testenv.Node(t))
	if err != nil {
		t.Fatal(err)
	}
	h := e2e.New(t)
	h.Env = []string{"PATH=" + filepath.Dir(node) + ":" + os.Getenv("PATH")}
	f := fixture{t, h, h.Client(), h.OK("create", "--empty", "--tool", "node")}
	f.expect(api.CodeRequest{Language: "ts", Code: "import { sep } from 'path'; interface P { x: number }\nconst p: P = await Promise.resolve({ x: 1 })"}, "")
	f.expect(api.CodeRequest{Language: "ts", Code: "for (;;);", Timeout: api.Duration(300 * time.Millisecond)}, "[error]TimeoutError: …keeps its state…")
	f.expect(api.CodeRequest{Language: "ts", Code: "(p.x as number) + sep"}, "[result]'1/'")
}

func TestRichResults(t *testing.T) {
	if exec.Command("/usr/bin/python3", "-c", "import importlib.util as u; assert u.find_spec('matplotlib') and u.find_spec('pandas')").Run() != nil {
		testenv.Missing(t, "Debian's python3-matplotlib and python3-pandas")
	}
	f := start(t, "")
	for _, code := range []string{"import matplotlib.pyplot as plt\nplt.plot([1, 2]); plt.show()", "plt.bar(['a'], [1]);", "plt.plot([1]); 1/0", "f, _ = plt.subplots()\nf"} {
		text, results := f.transcript(api.CodeRequest{Code: code})
		if len(results) != 1 {
			t.Fatalf("%s: %s", code, text)
		}
		if _, err := png.Decode(base64.NewDecoder(base64.StdEncoding, strings.NewReader(results[0].Formats["image/png"]))); err != nil {
			t.Errorf("%s: %v", code, err)
		}
	}
	f.expect(api.CodeRequest{Code: "plt.plot([1]); import os, time; os.kill(os.getpid(), 2); time.sleep(600)"}, "[error]KeyboardInterrupt…")
	text, results := f.transcript(api.CodeRequest{Code: "import pandas\npandas.DataFrame({'a': [1, None, 1.23456e-14]})"})
	if len(results) != 1 || !strings.Contains(results[0].Formats["text/html"], "<table") || results[0].Formats["application/vnd.airlock.columns+json"] != `{"a": [1.0, null, 1.23456e-14]}` {
		t.Errorf("a data frame gave %s %v", text, results)
	}
}
