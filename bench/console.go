//go:build linux

package main

import (
	"bufio"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/console/consoletest"
)

// measureConsole times the console's heaviest pages, from the request to the whole of their markup. No browser lays them out.
func measureConsole(r *rig) {
	const sessions, files, rounds = 5000, 5000, 15
	in := r.install()
	in.airlock("stop")
	disperse := must(consoletest.Crowd(in.home.Database(), "local", sessions))
	r.own.add(func() {
		in.airlock("stop")
		check(disperse())
	})

	console := in.command("console")
	printed := bufio.NewReader(must(console.StdoutPipe()))
	check(console.Start())
	r.own.add(func() {
		check(console.Process.Signal(syscall.SIGTERM))
		_ = console.Wait()
	})
	address, secret, _ := strings.Cut(must(printed.ReadString('\n')), "/#link=")
	visitor := must(consoletest.SignIn(r.ctx, address, secret))

	load := func(job, path, want string) {
		samples := make([]time.Duration, rounds)
		for i := range samples {
			samples[i] = timed(func() {
				if page := must(visitor.Page(r.ctx, path)); !strings.Contains(page, want) {
					check(fmt.Errorf("the page %s lacks %q", path, want))
				}
			})
		}
		reportAtMost("console: "+job, median(samples).Seconds()*1000, 100, "ms")
	}
	load(fmt.Sprintf("the list of %d sessions", sessions), "/", fmt.Sprint("crowd-", sessions))

	id := in.create(api.CreateRequest{})
	in.exec(id, "sh", "-c", fmt.Sprintf("seq %d | split -l 200 -a 4", 200*files))
	load(fmt.Sprintf("a diff of %d files and a million lines", files), "/sessions/"+id+"/changes", "xaaaa")

	must(in.Start(r.ctx, id, api.Command{Argv: []string{"yes", "flood"}}))
	load("a session that floods its output", "/sessions/"+id, "yes flood")
}
