//go:build linux

package security

import (
	"archive/tar"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
	"github.com/airlock-run/airlock/internal/tree"
)

var (
	started  = ok(`{"id":"ab"}`)
	accepted = ok(`{}`)
)

// listing is the start of a capture that finds these entries.
func listing(entries ...tree.Entry) string {
	return accepted + counted("{}") + counted(string(tree.Manifest(entries).Encode(0)))
}

func file(path string, size int64) tree.Entry {
	return tree.Entry{Path: path, Kind: tree.File, Mode: 0o644, Size: size}
}

// wantWorkKept replaces the impostor with a real guest, and looks for the session's file.
func wantWorkKept(t *testing.T, h *e2e.Home) {
	t.Helper()
	h.OK("park", "s")
	if diff := h.OK("diff", "s"); !strings.Contains(diff, "+kept") || h.Shell("s", "cat work") != "kept" {
		t.Errorf("the session's work is lost; its diff is %q", diff)
	}
}

func TestOversizedAndMalformedReplies(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	g := newImpostor(t, h)
	zeros := string(make([]byte, 32<<10))
	run, diff := []string{"exec", "s", "--", "true"}, []string{"diff", "s"}
	for _, c := range []struct {
		name, method string
		answer       reply
		args         []string
		want         string
	}{
		{"endless reply", "process.run", floods("\xff\xff\xff\xff", zeros), run, "over the limit"},
		{"reply that is not JSON", "process.run", says(message("<html>")), run, "sandbox"},
		{"deep reply", "process.run", says(ok(strings.Repeat("[", 8<<20))), run, "sandbox"},
		{"process id as a path", "process.run", says(ok(`{"id":"../../stop"}`)), run, "malformed process"},
		{"endless frame", "process.run", floods(started+"\x02\xff\xff\xff\xff", zeros), run, "sandbox"},
		{"impossible exit code", "process.run", says(started + frame(api.FrameExit, `{"code":256,"reason":"exited"}`)), run, "malformed exit"},
		{"escapes in an error", "process.run", says(message(`{"error":{"message":"\u001b[2Jwiped","hint":"\u001b]0;x"}}`)), run, "wiped"},
		{"escapes in an exit", "process.run", says(started + frame(api.FrameExit, `{"code":125,"reason":"out_of_memory","message":"\u001b[2Jwiped"}`)), run, "wiped"},
		{"endless report", "tree.capture", floods(accepted+number(1<<40), zeros), diff, "limit"},
		{"endless file list", "tree.capture", floods(accepted+counted("{}")+number(1<<40), zeros), diff, "limit"},
		{"damaged file list", "tree.capture", says(accepted + counted("{}") + counted("nonsense")), diff, "damaged"},
		{"file past the disk limit", "tree.capture", says(listing(file("big", 1<<50))), diff, "more than"},
		{"content cut short", "tree.capture", says(listing(file("short", 5)) + number(5) + "ab"), diff, "broke off"},
		{"long error in a report", "tree.capture", says(accepted + counted(`{"error":{"message":"`+strings.Repeat("x", 1<<19)+`"}}`)), diff, "xxx"},
	} {
		t.Run(c.name, func(t *testing.T) {
			g.on(c.method, c.answer)
			if got := h.For(t).Fails(api.ExitAirlock, c.args, c.want); len(got.Stderr) > 20<<10 || strings.Contains(got.Stderr, "\x1b") {
				t.Errorf("the guest filled or steered the terminal, with %d bytes: %.200q", len(got.Stderr), got.Stderr)
			}
		})
	}

	c := h.Client()
	g.on("file.list", says(ok("["+strings.Repeat("{},", 500_000)+"{}]")))
	if _, err := c.ListFiles(t.Context(), "s", "."); !fault.Is(err, fault.TooLarge) {
		t.Errorf("a long listing gave %v", err)
	}
	g.on("tree.capture", says(accepted+counted(`{"error":{"code":"unauthenticated","message":"send your token"}}`)))
	if _, err := c.Changes(t.Context(), "s", client.ChangeOptions{}); !fault.Is(err, fault.Internal) {
		t.Errorf("the guest spoke for the server's own checks: %v, of kind %s", err, fault.KindOf(err))
	}
	g.on("file.read", floods(ok(`{"size":3}`), zeros))
	content := testenv.Must(c.ReadFile(t.Context(), "s", "work"))
	defer content.Close()
	testenv.Same(t, 3, len(testenv.Must(io.ReadAll(content))))
	wantWorkKept(t, h)
}

func archive(headers ...tar.Header) string {
	var text strings.Builder
	w := tar.NewWriter(&text)
	for _, header := range headers {
		header.Mode = 0o755
		_ = w.WriteHeader(&header)
	}
	_ = w.Close()
	return accepted + text.String()
}

func TestRepliesCannotNameAPathOutside(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	g := newImpostor(t, h)
	outside := h.Path("outside")
	h.Write(filepath.Join(outside, "secret"), "secret")
	content := number(1) + "x" + number(0) + number(0)

	for name, entries := range map[string][]tree.Entry{
		"parent":         {{Path: "..", Kind: tree.Dir, Mode: 0o755}, {Path: "../outside", Kind: tree.Dir, Mode: 0o755}, file("../outside/planted", 1)},
		"absolute":       {file(outside+"/planted", 1)},
		"through a link": {tree.NewSymlink("link", outside), file("link/planted", 1)},
	} {
		t.Run("list/"+name, func(t *testing.T) {
			g.on("tree.capture", says(listing(entries...)+content))
			h.For(t).Fails(api.ExitAirlock, []string{"diff", "s"}, "directory")
			h.For(t).Fails(api.ExitAirlock, []string{"apply", "s"}, "directory")
		})
	}

	g.on("file.stat", says(ok(`{"name":"../outside","type":"`+string(api.FileDir)+`"}`)))
	for name, headers := range map[string][]tar.Header{
		"parent":         {{Name: "../../outside/planted"}},
		"through a link": {{Name: "link", Typeflag: tar.TypeSymlink, Linkname: outside}, {Name: "link/planted"}},
		"hard link":      {{Name: "stolen", Typeflag: tar.TypeLink, Linkname: "../../outside/secret"}},
	} {
		t.Run("archive/"+name, func(t *testing.T) {
			g.on("archive.get", says(archive(headers...)))
			h.For(t).Fails(api.ExitAirlock, []string{"cp", "s:dir", "copy"})
		})
	}
	testenv.Same(t, []string{filepath.Join(outside, "secret")}, testenv.Must(filepath.Glob(outside+"/*")))
	testenv.Same(t, 0, len(testenv.Must(os.ReadDir(h.Project))))

	// The impostor's archives are refused for their paths, and not for their form.
	g.on("archive.get", says(archive(tar.Header{Name: "plain"})))
	h.OK("cp", "s:dir", "copy")
	testenv.Must(os.Stat(filepath.Join(h.Project, "copy", "plain")))
	wantWorkKept(t, h)
}

func TestAStalledGuestHoldsUpOnlyItsOwnCallers(t *testing.T) {
	t.Parallel()
	h := e2e.New(t)
	h.Configure("[pool]\nmax_running = 2\nsettle = '1h'")
	g := newImpostor(t, h)

	g.stall("tree.capture", listing(file("slow", 5))+number(5)+"ab")
	diff := h.Start("diff", "s")
	<-g.asked
	h.OK("create", "--empty") // the pool is full, and must evict this one although "s" has gone unused for longer
	h.Write("file", "neighbour")
	testenv.Same(t, "neighbour", h.OK("run", "--", "cat", "file"))
	h.OK("ls")
	h.OK("gc")
	diff.Signal(syscall.SIGINT)
	diff.Wait()

	// A caller who left has given up the session's turn.
	g.stall("tree.capture", accepted[:2])
	park := h.Start("park", "s")
	<-g.asked
	h.OK("rm", "--force", "s")
	park.Wait()
	testenv.Same(t, nil, h.Leaks())
}

func TestAStalledGuestCannotHoldUpAPark(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*e2e.Home){
		"park": func(h *e2e.Home) { h.OK("park", "s") },
		"rm":   func(h *e2e.Home) { h.Fails(api.ExitAirlock, []string{"rm", "s"}, "pool.settle", "airlock park") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := e2e.New(t)
			h.Configure("[pool]\nsettle = '200ms'")
			g := newImpostor(t, h)
			g.stall("tree.capture", accepted)
			diff := h.Start("diff", "s")
			<-g.asked
			end(h)
			if got := diff.Wait(); got.Code != api.ExitAirlock || !strings.Contains(got.Stderr, "a park or a removal") {
				t.Errorf("the diff that was in the way: %s", got)
			}
			h.OK("park", "s")
			h.Fails(api.ExitAirlock, []string{"rm", "s"}, "not applied")
			wantWorkKept(t, h)
		})
	}
}

func TestAGuestThatCannotGreetIsReplaced(t *testing.T) {
	t.Parallel()
	for name, greeting := range map[string]string{
		"oversized":        "\xff\xff\xff\xff",
		"malformed":        message("<html>"),
		"another protocol": message(`{"protocol":999}`),
		"bad packets":      message(`{"protocol":1}`) + strings.Repeat("\xff", 64),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := e2e.New(t)
			impersonate(t, h, func(raw net.Conn) {
				defer raw.Close()
				_, _ = io.WriteString(raw, greeting)
				_, _ = io.Copy(io.Discard, raw)
			})
			testenv.Same(t, "kept", h.Shell("s", "cat work"))
			if events := h.OK("events", "s"); !strings.Contains(events, string(api.EventReconnectFailed)) {
				t.Errorf("the events are\n%s", events)
			}
		})
	}
}
