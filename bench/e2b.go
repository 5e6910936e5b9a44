//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/config"
)

// serve returns an installation under `airlock serve`, and its URL.
func (r *rig) serve() (*installation, string) {
	in := &installation{rig: r, home: config.HomeAt(r.tempDir())}
	log := filepath.Join(r.tempDir(), "log")
	cmd := in.command("serve", "--listen", "127.0.0.1:0")
	cmd.Stderr = must(os.Create(log))
	check(cmd.Start())
	r.own.add(func() {
		in.airlock("stop")
		check(cmd.Wait())
	})
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, url, ok := strings.Cut(string(must(os.ReadFile(log))), "listening on "); ok {
			return in, strings.Fields(url)[0]
		}
	}
	panic(failure{fmt.Errorf("the server did not start: %s", must(os.ReadFile(log)))})
}

// sdk starts e2b.mjs, and returns what samples one of its jobs.
func (in *installation) sdk(url string) func(job string) func() time.Duration {
	checkout := filepath.Dir(output(exec.Command("go", "env", "GOMOD")))
	cmd := exec.Command("node", filepath.Join(checkout, "bench", "e2b.mjs"))
	cmd.Env = append(os.Environ(), "E2B_API_URL="+url, "E2B_SANDBOX_URL="+url, "E2B_API_KEY="+in.airlock("token", "create", "--user", "bench"))
	cmd.Stderr = os.Stderr
	jobs, times := must(cmd.StdinPipe()), bufio.NewScanner(must(cmd.StdoutPipe()))
	check(cmd.Start())
	in.own.add(func() { check(errors.Join(jobs.Close(), cmd.Wait())) })
	return func(job string) func() time.Duration {
		return func() time.Duration {
			if must(fmt.Fprintln(jobs, job)); !times.Scan() {
				check(errors.New("the SDK's script ended; it needs Node 26 or later, and `npm ci`"))
			}
			return must(time.ParseDuration(times.Text() + "ms"))
		}
	}
}

func measureE2B(r *rig) {
	in, url := r.serve()
	job := in.sdk(url)
	r.compare("E2B SDK: create to first result", 31, job("create"), contender{"Docker API", r.withDocker((*docker).firstResult), 12})
	exec := r.withDocker((*docker).furtherCommand)
	r.compare("E2B SDK: a warm runCode", 61, job("code"), contender{"Docker exec API", exec, 10})
	r.compare("E2B SDK: restart a Python context, and runCode", 11, job("coldCode"), contender{"Docker exec API", exec, 0})

	server := in.serverPid()
	peak := func() float64 {
		total := peakMiB(server)
		for _, guest := range children(server) {
			total += peakMiB(guest)
		}
		return total
	}
	before := peak()
	for _, direction := range []string{"upload", "download"} {
		printRow("E2B SDK: "+direction+" 1 GiB", milliseconds(job(direction)()), "", "", "")
	}
	reportAtMost("for both, growth of the server's and guest's peak", peak()-before, 32, "MiB")
}
