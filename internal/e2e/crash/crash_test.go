//go:build linux

// Package crash_test kills the server in the middle of its work.
package crash_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

// target is where a crash test's sandboxes run.
type target struct {
	home    *e2e.Home
	request api.CreateRequest
	kills   int
	// held lists the provider's sandboxes and volumes, as seen from outside Airlock.
	held func() []string
}

func TestNative(t *testing.T) {
	h := e2e.New(t)
	crash(t, target{home: h, kills: 100, held: func() []string {
		sandboxes, _ := filepath.Glob(filepath.Join(h.Dir, "native", "sandboxes", "*"))
		volumes, _ := filepath.Glob(filepath.Join(h.Dir, "native", "volumes", "*"))
		return append(sandboxes, volumes...)
	}})
}

// world is what the server has acknowledged, and so must survive.
type world struct {
	target
	t      *testing.T
	c      *client.Client
	random *rand.Rand
	serial int

	files    map[string][]string // by session name
	inDoubt  string              // a session whose creation or removal was cut short
	lastTook map[string]time.Duration
}

func crash(t *testing.T, on target) {
	w := &world{target: on, t: t, c: on.home.Client(), random: rand.New(rand.NewPCG(1, 2)), files: map[string][]string{}, lastTook: map[string]time.Duration{}}
	request := on.request
	request.Name = "witness"
	if _, err := w.c.Create(t.Context(), request, client.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	witness, err := w.c.Start(t.Context(), "witness", api.Command{Argv: []string{"sh", "-c", "read line; echo $line"}, Stdin: true})
	if err != nil {
		t.Fatal(err)
	}

	operations := map[string]func(context.Context) error{
		"create": func(ctx context.Context) error { return w.create(ctx, false) },
		"setup":  func(ctx context.Context) error { return w.create(ctx, true) },
		"exec":   w.write,
		"park":   func(ctx context.Context) error { return w.c.Park(ctx, w.pick()) },
		"remove": w.remove,
	}
	names := slices.Sorted(maps.Keys(operations))
	cutShort := map[string]int{}
	for kill := range on.kills {
		name := names[kill%len(names)]
		if w.interrupt(name, operations[name]) {
			cutShort[name]++
		}
		w.c = on.home.Client()
		w.check(fmt.Sprintf("kill %d, during %s", kill, name))
	}
	t.Logf("operations cut short: %v", cutShort)
	if len(cutShort) == 0 {
		t.Error("no kill came in time to interrupt anything")
	}

	if err := w.c.Input(t.Context(), "witness", witness.ID, []byte("alive\n"), true); err != nil {
		t.Fatal(err)
	}
	if got := on.home.OK("logs", "witness", witness.ID, "--follow"); got != "alive" {
		t.Errorf("the command that ran through every crash printed %q", got)
	}
	for _, name := range append(slices.Collect(maps.Keys(w.files)), "witness") {
		on.home.OK("rm", "--force", name)
	}
	on.home.OK("gc")
	if left := append(on.home.Leaks(), on.held()...); len(left) > 0 {
		t.Errorf("left over after a sweep:\n%s", strings.Join(left, "\n"))
	}
}

// interrupt times an operation, then runs it again and kills the server at a random point of it.
func (w *world) interrupt(name string, operation func(context.Context) error) (cutShort bool) {
	w.stock()
	if w.lastTook[name] == 0 {
		started := time.Now()
		w.must(operation(w.t.Context()))
		w.lastTook[name] = time.Since(started)
		w.stock()
	}
	delay := time.Duration(w.random.Float64() * float64(w.lastTook[name]))
	ctx, cancel := context.WithCancel(w.t.Context())
	result := make(chan error)
	go func() { result <- operation(ctx) }()
	time.Sleep(delay)
	w.home.KillServer()
	cancel()
	return <-result != nil
}

// stock keeps a few sessions, awake and with files, for the operations to work on.
func (w *world) stock() {
	for len(w.files) > 3 {
		w.must(w.remove(w.t.Context()))
	}
	for len(w.files) < 2 {
		w.must(w.create(w.t.Context(), false))
	}
	w.must(w.write(w.t.Context()))
}

func (w *world) pick() string {
	names := slices.Sorted(maps.Keys(w.files))
	return names[w.random.IntN(len(names))]
}

func (w *world) next(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *world) create(ctx context.Context, withSetup bool) error {
	request, files := w.request, []string{}
	request.Name = w.next("session")
	if withSetup {
		files = []string{w.next("setup")}
		request.Setup.Commands = []string{"echo " + files[0] + " > " + files[0]}
	}
	w.inDoubt, w.files[request.Name] = request.Name, files
	_, err := w.c.Create(ctx, request, client.CreateOptions{})
	if err == nil {
		w.inDoubt = ""
	}
	return err
}

func (w *world) write(ctx context.Context) error {
	session, file := w.pick(), w.next("file")
	result, err := w.c.Exec(ctx, session, api.ExecRequest{Argv: []string{"sh", "-c", "echo $0 > $0", file}})
	if err == nil && result.Exit.Code != 0 {
		w.t.Errorf("write %s in %s: %+v", file, session, result)
	} else if err == nil {
		w.files[session] = append(w.files[session], file)
	}
	return err
}

func (w *world) remove(ctx context.Context) error {
	w.inDoubt = w.pick()
	err := w.c.Remove(ctx, w.inDoubt, true)
	if err == nil {
		delete(w.files, w.inDoubt)
		w.inDoubt = ""
	}
	return err
}

// check requires that every acknowledged session is whole, and that the one in doubt is whole or gone.
func (w *world) check(when string) {
	ctx := w.t.Context()
	found := map[string]api.State{}
	// A server that is slow to adopt its sessions answers first, and adopts the rest meanwhile.
	testenv.Eventually(w.t, "the witness to be running after "+when, func() bool {
		sessions, err := w.c.Sessions(ctx, api.SessionQuery{})
		w.must(err)
		clear(found)
		for _, session := range sessions {
			found[session.Name] = session.State
		}
		return found["witness"] == api.StateRunning
	})
	if state, ok := found[w.inDoubt]; !ok {
		delete(w.files, w.inDoubt)
	} else if state == api.StateSetupFailed {
		w.must(w.c.Remove(ctx, w.inDoubt, false))
		delete(w.files, w.inDoubt)
		delete(found, w.inDoubt)
	}
	w.inDoubt = ""
	if len(found) != len(w.files)+1 {
		w.t.Fatalf("after %s: the server has %v; it acknowledged %v and the witness", when, found, w.files)
	}
	for session, files := range w.files {
		result, err := w.c.Exec(ctx, session, api.ExecRequest{Argv: append([]string{"cat", "/dev/null"}, files...)})
		if got := strings.Fields(string(result.Stdout.Head)); err != nil || !slices.Equal(got, files) {
			w.t.Fatalf("after %s: %s holds %q (%v), want %q", when, session, got, err, files)
		}
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}
