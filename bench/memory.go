//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
)

// procMiB adds up fields, given in kB, of a file such as smaps_rollup or status.
func procMiB(pid int, file string, fields ...string) (total float64) {
	for line := range strings.Lines(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))))) {
		for _, field := range fields {
			if value, ok := strings.CutPrefix(line, field+":"); ok {
				total += must(strconv.ParseFloat(strings.Fields(value)[0], 64)) / 1024
			}
		}
	}
	return total
}

// peakMiB returns the most memory that a process has held.
func peakMiB(pid int) float64 { return procMiB(pid, "status", "VmHWM") }

// children returns the processes that a process has started.
func children(pid int) (pids []int) {
	for _, list := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", pid))) {
		text, _ := os.ReadFile(list) // a thread may have ended
		for child := range strings.FieldsSeq(string(text)) {
			pids = append(pids, must(strconv.Atoi(child)))
		}
	}
	return pids
}

func measureIdle(r *rig) {
	const sandboxes = 500
	in := r.install()
	ids := make([]string, sandboxes)
	for i := range ids {
		ids[i] = in.create(api.CreateRequest{})
		in.exec(ids[i], "true")
	}
	time.Sleep(3 * time.Second) // the spare has gone by then

	server := in.serverPid()
	guests := children(server)
	if len(guests) < sandboxes {
		check(fmt.Errorf("found %d processes for %d sandboxes", len(guests), sandboxes))
	}
	private, total := 0.0, procMiB(server, "status", "VmRSS")
	for _, pid := range guests {
		private += procMiB(pid, "status", "RssAnon")
		total += procMiB(pid, "status", "RssAnon", "VmPTE")
	}
	reportAtMost("private memory of an idle sandbox", private/sandboxes, 3, "MiB")
	reportAtMost("each of 500 idle sandboxes, server included", total/sandboxes, 4, "MiB")

	for _, id := range ids {
		check(in.Park(r.ctx, id))
	}
	time.Sleep(time.Second)
	reportAtMost("processes of each parked session", float64(len(children(server)))/sandboxes, 0, "")
	for _, id := range ids {
		in.remove(id)
	}
}
