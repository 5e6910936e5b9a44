package e2bapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/interpreter"
	"github.com/airlock-run/airlock/internal/session"
)

// The SDKs send only the traffic token with the calls about contexts. Running code takes more than that.
func interpreterRoutes() []route {
	return []route{
		{id: "run-code", pattern: "POST /execute", proof: accessToken, audited: true, long: true, handler: execute},
		{id: "create-context", pattern: "POST /contexts", proof: trafficToken, audited: true, handler: createContext},
		{id: "list-contexts", pattern: "GET /contexts", proof: trafficToken, handler: listContexts},
		{id: "restart-context", pattern: "POST /contexts/{id}/restart", proof: trafficToken, audited: true, handler: onContext(interpreter.Restart)},
		{id: "remove-context", pattern: "DELETE /contexts/{id}", proof: trafficToken, audited: true, handler: onContext(interpreter.Remove)},
		{id: "health", pattern: "GET /health", proof: trafficToken, handler: health},
		{id: "unknown", pattern: "/", proof: trafficToken, handler: refuse("this call of the code interpreter", "see docs/e2b.md")},
	}
}

type codeContext struct {
	ID       string       `json:"id"`
	Language api.Language `json:"language"`
	Cwd      string       `json:"cwd"`
}

// standing are the contexts that E2B has from the start. Ours start with their first run.
var standing = []api.Language{api.Python, api.JavaScript}

func (c *call) codeDir(cwd string) string {
	user := account{home: api.HomeDir}
	if cwd == "" {
		return c.startDir(user)
	}
	return user.resolve(cwd)
}

// launch runs code as root where there is one, as E2B does. It still finds the user's Python packages.
func (c *call) launch() interpreter.Launch {
	if !c.sandbox.HasRoot() {
		return interpreter.Launch{Env: c.sandbox.env(account{name: api.UserName})}
	}
	env := c.sandbox.env(account{name: "root", home: "/root"})
	env["PYTHONUSERBASE"] = cmp.Or(c.lease.Complete(api.Command{}).Env["PYTHONUSERBASE"], api.HomeDir+"/.local")
	return interpreter.Launch{Root: true, Env: env}
}

func createContext(c *call) error {
	var wanted codeContext
	if err := c.read(&wanted); err != nil {
		return err
	}
	made, err := c.launch().Create(c.ctx, c.sandbox.Session, api.CodeContext{Language: wanted.Language, Dir: c.codeDir(wanted.Cwd)})
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, codeContext{made.ID, made.Language, made.Dir})
}

func listContexts(c *call) error {
	started, err := interpreter.List(c.sandbox.Session)
	if err != nil {
		return err
	}
	var all []codeContext
	for _, language := range standing {
		all = append(all, codeContext{string(language), language, c.codeDir("")})
	}
	for _, each := range started {
		if !slices.Contains(standing, api.Language(each.ID)) {
			all = append(all, codeContext{each.ID, each.Language, each.Dir})
		}
	}
	return c.reply(http.StatusOK, all)
}

func onContext(act func(context.Context, *session.Session, string) error) func(*call) error {
	return func(c *call) error {
		id := c.request.PathValue("id")
		err := act(c.ctx, c.sandbox.Session, id)
		if fault.Is(err, fault.NotFound) && slices.Contains(standing, api.Language(id)) {
			return nil
		}
		return err
	}
}

func execute(c *call) error {
	var request struct {
		Code      string            `json:"code"`
		ContextID string            `json:"context_id"`
		Language  api.Language      `json:"language"`
		EnvVars   map[string]string `json:"env_vars"`
	}
	if err := c.read(&request); err != nil {
		return err
	}
	// The SDKs start their timeout with the first byte, which a run that waits for its turn must not hold up.
	const headersDelay, pingInterval = 100 * time.Millisecond, 5 * time.Second
	c.keepAlive(headersDelay, pingInterval, func() error { return c.sendLine(line{"type": "keepalive"}, true) })
	run := api.CodeRequest{Code: request.Code, Context: request.ContextID, Language: request.Language, Dir: c.codeDir(""), Env: request.EnvVars}
	err := c.launch().Run(c.ctx, c.sandbox.Session, run, func(event api.CodeEvent) error {
		return c.sendLine(lineOf(event), event.Type != api.CodeStarted && event.Type != api.CodeFailed && (event.Result == nil || !event.Result.Main))
	})
	c.writing.Lock()
	begun := c.answered
	c.writing.Unlock()
	switch {
	case err == nil:
		return c.sendLine(line{"type": "end_of_execution"}, false)
	case begun && c.ctx.Err() == nil && !fault.Is(err, fault.Unavailable):
		return c.sendLine(line{"type": "error", "name": "AirlockError", "value": fault.Describe(err), "traceback": ""}, false)
	}
	return err
}

// line is one object of a run's answer. A result's fields depend on its formats.
type line map[string]any

func lineOf(event api.CodeEvent) line {
	switch event.Type {
	case api.CodeStarted:
		return line{"type": "number_of_executions", "execution_count": event.Count}
	case api.CodeRestarted:
		return lineOf(api.CodeEvent{Type: api.CodeStderr, Text: event.Text + "\n"})
	case api.CodeFailed:
		return line{"type": "error", "name": event.Error.Name, "value": event.Error.Value, "traceback": event.Error.Traceback}
	case api.CodeDisplayed:
		return resultLine(event.Result)
	}
	return line{"type": event.Type, "text": event.Text, "timestamp": time.Now().UnixNano()}
}

var resultFields = map[string]string{
	"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex",
	"image/svg+xml": "svg", "image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf",
	"application/json": "json", "application/javascript": "javascript",
	"application/vnd.airlock.columns+json": "data", "application/vnd.airlock.chart+json": "chart",
}

func resultLine(result *api.CodeResult) line {
	fields, extra := line{"type": "result", "is_main_result": result.Main}, line{}
	for mediaType, content := range result.Formats {
		into := fields
		if resultFields[mediaType] == "" {
			into, fields["extra"] = extra, extra
		}
		name := cmp.Or(resultFields[mediaType], mediaType)
		switch {
		case strings.HasSuffix(mediaType, "json") && json.Valid([]byte(content)):
			into[name] = json.RawMessage(content)
		case name == "text" && len(content) > 1 && strings.ContainsAny(content[:1], `'"`) && strings.HasSuffix(content, content[:1]):
			into[name] = content[1 : len(content)-1] // as E2B shows a string
		default:
			into[name] = content
		}
	}
	return fields
}

// sendLine writes only ASCII, since the JavaScript SDK garbles a character that is split between two reads.
func (c *call) sendLine(value line, flush bool) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	ascii := make([]byte, 0, len(encoded)+1)
	for _, r := range string(encoded) {
		if r < utf8.RuneSelf {
			ascii = append(ascii, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return c.push(api.LinesContentType, append(ascii, '\n'), flush)
}
