//go:build linux

package main

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/airlock-run/airlock/api"
)

// measureCommandLine times whole processes of the two command lines.
func measureCommandLine(r *rig) {
	in := r.install()
	id := in.create(api.CreateRequest{})
	const size = 256e6
	large := r.randomFile(size)
	// both compares commands that differ only in how they name the sandbox, for which BOX stands.
	both := func(job string, rounds int, ours, theirs string, sample func(*exec.Cmd) time.Duration) {
		args := func(line, box string) []string { return strings.Fields(strings.ReplaceAll(line, "BOX", box)) }
		r.compare(job, rounds, func() time.Duration { return sample(in.command(args(ours, id)...)) },
			contender{"docker " + strings.Fields(theirs)[0], r.withDocker(func(d *docker) func() time.Duration {
				container := d.container()
				output(d.command("cp", large, container+":/tmp/large"))
				return func() time.Duration { return sample(d.command(args(theirs, container)...)) }
			}), 0})
	}
	plainly := func(cmd *exec.Cmd) time.Duration {
		defer syscall.Sync()
		return timed(func() { output(cmd) })
	}
	both("airlock exec -- true", 31, "exec BOX -- true", "exec BOX true", plainly)

	dd := fmt.Sprint("dd if=/dev/zero bs=1000000 count=", int(size/1e6))
	both("airlock exec: 256 MB of stdout", 5, "exec BOX -- "+dd, "exec BOX "+dd, func(cmd *exec.Cmd) time.Duration {
		return receiving(size, func(w io.Writer) { cmd.Stdout = w; output(cmd) })()
	})
	both("airlock exec: 256 MB of stdin", 5, "exec BOX -- wc -c", "exec -i BOX wc -c", func(cmd *exec.Cmd) time.Duration {
		file := must(os.Open(large))
		defer file.Close()
		cmd.Stdin = file
		return timed(func() {
			if counted := output(cmd); counted != fmt.Sprint(int(size)) {
				check(fmt.Errorf("%s bytes arrived", counted))
			}
		})
	})
	both("airlock cp: 256 MB in", 5, "cp "+large+" BOX:/tmp/large", "cp "+large+" BOX:/tmp/large", plainly)
	back := filepath.Join(r.tempDir(), "back")
	both("airlock cp: 256 MB out", 5, "cp BOX:/tmp/large "+back, "cp BOX:/tmp/large "+back, plainly)
}

func (r *rig) randomFile(size int64) string {
	path := filepath.Join(r.tempDir(), "random")
	file := must(os.Create(path))
	must(io.CopyN(file, rand.Reader, size))
	check(file.Close())
	return path
}

// measureMCP times tool calls through `airlock mcp`.
func measureMCP(r *rig) {
	in := r.install()
	server := in.command("mcp", in.create(api.CreateRequest{}))
	requests, answers := must(server.StdinPipe()), bufio.NewReader(must(server.StdoutPipe()))
	check(server.Start())
	r.own.add(func() {
		check(requests.Close())
		check(server.Wait())
	})
	calls := 0
	call := func(method, params, want string) {
		calls++
		must(fmt.Fprintf(requests, `{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`+"\n", calls, method, params))
		if answer := must(answers.ReadString('\n')); !strings.Contains(answer, want) {
			check(fmt.Errorf("%s was answered with %.300s", method, answer))
		}
	}
	call("initialize", `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}`, "serverInfo")
	for _, job := range []struct{ name, command, last string }{{"a command", "expr 40 + 2", "42"}, {"a million lines of output", "seq 1000000", "1000000"}} {
		r.compare("MCP: "+job.name, 21,
			whole(func() {
				call("tools/call", fmt.Sprintf(`{"name":"run_command","arguments":{"command":%q}}`, job.command), job.last)
			}),
			contender{"Docker exec API", r.withDocker(func(d *docker) func() time.Duration {
				id := d.container()
				return whole(func() { d.exec(id, io.Discard, "sh", "-c", job.command) })
			}), 0})
	}
}
