//go:build linux

package security

import (
	"archive/tar"
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

// repeater reads as its text, again and again.
type repeater struct {
	text string
	at   int
}

func (r *repeater) Read(p []byte) (int, error) {
	n := copy(p, r.text[r.at:])
	r.at = (r.at + n) % len(r.text)
	return n, nil
}

// endless is a body that only a limit can end.
func endless(prefix, piece string) io.Reader {
	return io.MultiReader(strings.NewReader(prefix), &repeater{text: strings.Repeat(piece, 32<<10/len(piece)+1)})
}

func list(item string, count int) string { return "[" + strings.Repeat(item+",", count-1) + item + "]" }

func object(count int, value string) string {
	entries := map[string]string{}
	for i := range count {
		entries[fmt.Sprint("K", i)] = value
	}
	return string(testenv.Must(json.Marshal(entries)))
}

func upload(entries ...tree.Entry) string {
	return number(0) + counted(string(tree.Manifest(entries).Encode(tree.Hashes)))
}

// unreached returns the URL of a server that no request should get as far as.
func unreached(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was called", r.URL) }))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheServerRefusesWhatIsPastALimit(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Env = append(h.Env, "GOGC=")
	h.Configure(fmt.Sprintf("[profiles.default.turns]\nmodel = 'none'\nupstream = %q\n", unreached(t)))
	server := h.Serve()
	token := server.Token("member")
	call := func(route string, body io.Reader, padding int) (int, string) {
		t.Helper()
		method, path, _ := strings.Cut(route, " ")
		request := testenv.Must(http.NewRequestWithContext(t.Context(), method, server.URL+path, body))
		request.Header = http.Header{"Authorization": {"Bearer " + token}, "X-Api-Key": {token}, "Padding": {strings.Repeat("x", padding)}}
		// An http.Client may report the failure to send the rest in place of the answer.
		conn := testenv.Must(net.Dial("tcp", request.Host))
		defer conn.Close()
		go func() { _ = request.Write(conn) }()
		response, err := http.ReadResponse(bufio.NewReader(conn), request)
		if err != nil {
			t.Fatalf("%s: %.200v", route, err)
		}
		defer response.Body.Close()
		answer, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(answer)
	}
	text := func(parts ...string) io.Reader { return strings.NewReader(strings.Join(parts, "")) }
	xs := func(n int) string { return strings.Repeat("x", n) }
	if status, answer := call("POST /v1/sessions", text(`{"name":"s"}`), 0); status != http.StatusCreated {
		t.Fatal(answer)
	}
	reader := testenv.Must(server.Client(token).Start(t.Context(), "s", api.Command{Argv: []string{"sh", "-c", "cat >/dev/null"}, Stdin: true}))
	h.CapServerMemory(memoryCap)

	var deep []tree.Entry
	for path := "d"; len(deep) <= tree.MaxDepth; path += "/d" {
		deep = append(deep, tree.Entry{Path: path, Kind: tree.Dir, Mode: 0o755})
	}
	huge := file("huge", tree.MaxBytes+1)
	huge.Hash = tree.Sum([]byte("huge"))
	crowded := append([]byte("\x01"+number(2*tree.MaxEntries+1)), make([]byte, 8*tree.MaxEntries+4)...)
	crowded = binary.LittleEndian.AppendUint32(crowded, crc32.ChecksumIEEE(crowded))
	tarOf := func(header tar.Header) io.Reader { return text(strings.TrimPrefix(archive(header), accepted)) }

	const create, exec, trees, unpack = "POST /v1/sessions", "POST /v1/sessions/s/exec", "POST /v1/trees", "PUT /v1/sessions/s/archive?path=dir"
	for _, c := range []struct {
		name, route string
		body        io.Reader
		want        string
	}{
		{"a JSON body", create, endless(`{"name":"`, "x"), "requests.max_body"},
		{"an MCP message", "POST /mcp", endless(`{"method":"`, "x"), "requests.max_body"},
		{"an E2B request", "POST /sandboxes", endless(`{"templateID":"`, "x"), "16m"},
		{"nesting", create, text(strings.Repeat("[", 100_000)), "depth"},
		{"values of the wrong type", create, text(`{"path":`, list("0", 7<<20), `}`), "values"},
		{"empty objects", create, text(`{"credentials":`, list("{}", 5<<20), `}`), "values"},
		{"values in an MCP message", "POST /mcp", text(list(`{"":0}`, 2<<20)), "values"},
		{"values in an E2B request", "POST /sandboxes", text(`{"network":{"allowOut":`, list(`""`, 5<<20), `}}`), "values"},
		{"a list", create, text(`{"path":`, list(`"/bin"`, 1001), `}`), "1000"},
		{"credentials", create, text(`{"credentials":`, list(`{"name":"KEY","host":"a.test","value":"123456"}`, 1001), `}`), "1000"},
		{"setup commands", create, text(`{"setup":{"commands":`, list(`"true"`, 101), `}}`), "100"},
		{"setup's text", create, text(`{"setup":{"commands":["`, xs(24<<10+1), `"]}}`), "24576"},
		{"variables", create, text(`{"env":`, object(17, xs(64<<10)), `}`), "1048576"},
		{"a command's variables", exec, text(`{"argv":["true"],"env":`, object(17, xs(64<<10)), `}`), "1048576"},
		{"labels", create, text(`{"labels":`, object(65, xs(1<<10)), `}`), "65536"},
		{"secret files", create, text(`{"setup":{"commands":["true"],"secret_files":[{"path":"f","content":"`, xs(2<<20), `"}]}}`), "1048576"},
		{"kept output", exec, text(`{"argv":["true"],"max_output":"65m"}`), "64m"},
		{"standard input", "POST /v1/sessions/s/processes/" + reader.ID + "/input", endless("", "x"), "4m"},
		{"a path", "GET /v1/sessions/s/files?path=" + xs(4097), nil, "4096"},
		{"a prompt", "POST /v1/turns", text(`{"prompt":"`, xs(1<<20+1), `"}`), "1m"},
		{"a file list's length", trees, endless(number(0)+number(1<<40), "x"), "limit"},
		{"a tree's entries", trees, text(number(0), counted(string(crowded))), "2000000 entries"},
		{"a tree's depth", trees, text(upload(deep...)), "256 levels"},
		{"a tree's names", trees, text(upload(tree.Entry{Path: xs(256), Kind: tree.Dir})), "255 bytes"},
		{"a tree's bytes", trees, text(upload(huge)), "64 GiB"},
		{"an archive's depth", unpack, tarOf(tar.Header{Name: strings.Repeat("d/", tree.MaxDepth) + "f"}), "256 levels"},
		{"an archive's paths", unpack, tarOf(tar.Header{Name: strings.Repeat(xs(200)+"/", 21) + "f"}), "4095 bytes"},
		{"an archive's bytes", unpack, tarOf(tar.Header{Name: "huge", Size: tree.MaxBytes + 1}), "64 GiB"},
	} {
		status, answer := call(c.route, c.body, 0)
		if status != http.StatusRequestEntityTooLarge && status != http.StatusBadRequest || !strings.Contains(answer, c.want) || len(answer) > 2<<10 {
			t.Errorf("%s: want a short refusal with %q, got %d and %.300s", c.name, c.want, status, answer)
		}
	}
	if status, _ := call("GET /v1/sessions", nil, 80<<10); status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("long headers gave %d", status)
	}
	if status, answer := call(exec, text(`{"argv":["sh","-c","test -z \"$(find . -type f)\""]}`), 0); status != http.StatusOK || !strings.Contains(answer, `"code":0`) {
		t.Errorf("the session afterwards: %d, %s", status, answer)
	}
}

func TestTheCommandLineRefusesWhatIsPastALimit(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	prlimit := testenv.Program(t, "prlimit")
	h.OK("ls")
	sparse := func(path string) string {
		h.Write(path, "")
		testenv.Check(t, os.Truncate(path, tree.MaxBytes+1))
		return path
	}
	huge := sparse(h.Path("big/huge"))
	for want, args := range map[string][]string{
		"huge is larger than 1m": {"run", "--empty", "--env-file", huge, "--", "true"},
		"zero is larger than 1m": {"run", "--empty", "--setup", "true", "--secret-file", "/dev/zero:/tmp/key", "--", "true"},
		"toml is larger than 1m": {"run", "--dir", filepath.Dir(sparse(h.Path("settings/airlock.toml"))), "--", "true"},
		"more than 64 GiB":       {"run", "--dir", filepath.Dir(huge), "--", "true"},
		"over the limit of 1m":   {"ask", "-"},
		"longer than 4k":         {"remote", "add", "team", unreached(t), "--token", "-"},
	} {
		cmd := h.Command(args...)
		cmd.Path, cmd.Args = prlimit, append([]string{"prlimit", fmt.Sprint("--data=", memoryCap)}, cmd.Args...)
		cmd.Stdin = endless("", "x")
		if got := h.Launch(cmd).Wait(); got.Code != api.ExitAirlock || !strings.Contains(got.Stderr, want) {
			t.Errorf("want %q, got %s", want, got)
		}
	}
}
