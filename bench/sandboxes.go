//go:build linux

package main

import (
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/airlock-run/airlock/api"
)

// firstResult samples create and one command, by API.
func (in *installation) firstResult(request api.CreateRequest) func() time.Duration {
	return func() time.Duration {
		var id string
		took := timed(func() {
			id = in.create(request)
			in.exec(id, "true")
		})
		in.remove(id)
		return took
	}
}

func measureCreate(r *rig) {
	r.compare("create to first result, by API", 41, r.install().firstResult(api.CreateRequest{}),
		contender{"runc run, limits", r.runc(false), 2},
		contender{"runc run, limits and seccomp", r.runc(true), 0},
		contender{"bubblewrap, no limits", r.bubblewrap(), 0},
		contender{"Docker API", r.withDocker((*docker).firstResult), 0})
	r.compare("the same, with no spare", 41, r.installWith("[pool]\nspare = false\n", nil).firstResult(api.CreateRequest{}),
		contender{"runc run, limits", r.runc(false), 1})
}

func measureExec(r *rig) {
	in := r.install()
	id := in.create(api.CreateRequest{})
	r.compare("a further command, by API", 61, whole(func() { in.exec(id, "true") }),
		contender{"Docker exec API", r.withDocker((*docker).furtherCommand), 25},
		contender{"fork and exec, no sandbox", whole(func() { check(exec.Command("true").Run()) }), 0})
}

func measureRun(r *rig) {
	in := r.install()
	r.compare("airlock run --empty -- true", 21, whole(func() { in.airlock("run", "--empty", "--", "true") }),
		contender{"docker run --rm, hardened", r.withDocker(func(d *docker) func() time.Duration {
			return whole(func() { d.run(peerImage, "true") })
		}), 8})
}

// counter counts the bytes written to it.
type counter int64

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}

// receiving samples a transfer that must deliver exactly size bytes.
func receiving(size int64, transfer func(io.Writer)) func() time.Duration {
	return whole(func() {
		var received counter
		if transfer(&received); int64(received) != size {
			check(fmt.Errorf("received %d bytes of %d", received, size))
		}
	})
}

func measureStdout(r *rig) {
	const megabytes = 256
	argv := []string{"dd", "if=/dev/zero", "bs=1000000", "count=" + strconv.Itoa(megabytes)}
	in := r.install()
	id := in.create(api.CreateRequest{})
	r.compare("256 MB of stdout, by API", 7,
		receiving(megabytes*1e6, func(w io.Writer) {
			out := must(in.Run(r.ctx, id, api.Command{Argv: argv}))
			defer out.Close()
			check(out.Copy(w, io.Discard))
		}),
		contender{"Docker exec API", r.withDocker(func(d *docker) func() time.Duration {
			id := d.container()
			return receiving(megabytes*1e6, func(w io.Writer) { d.exec(id, w, argv...) })
		}), 2})
}

func measureWake(r *rig) {
	in := r.install()
	id := in.create(api.CreateRequest{})
	r.compare("wake to first result, by API", 21,
		func() time.Duration {
			check(in.Park(r.ctx, id))
			time.Sleep(50 * time.Millisecond)
			return timed(func() { in.exec(id, "true") })
		},
		contender{"Docker start and exec", r.withDocker(func(d *docker) func() time.Duration {
			id := d.container()
			return func() time.Duration {
				d.stop(id)
				time.Sleep(50 * time.Millisecond)
				return timed(func() {
					d.start(id)
					d.exec(id, io.Discard, "true")
				})
			}
		}), 15})
}

// atOnce runs work n times at once, and waits for all.
func atOnce(n int, work func(i int)) {
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return attempt(func() { work(i) }) })
	}
	check(group.Wait())
}

// burst samples 50 creates at once.
func burst(create func() string, remove func(string)) func() time.Duration {
	return func() time.Duration {
		ids := make([]string, 50)
		took := timed(func() { atOnce(len(ids), func(i int) { ids[i] = create() }) })
		atOnce(len(ids), func(i int) { remove(ids[i]) })
		return took
	}
}

func measureBurst(r *rig) {
	in := r.install()
	r.compare("50 creates at once, by API", 3, burst(func() string { return in.create(api.CreateRequest{}) }, in.remove),
		contender{"Docker API", r.withDocker(func(d *docker) func() time.Duration { return burst(d.create, d.remove) }), 10})
}
