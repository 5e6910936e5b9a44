//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// cost is one figure of a project, in any unit.
type cost struct {
	name  string
	value float64
}

// measureGrowth prints how many times more a repository of 100,000 files costs than one of 10,000.
func measureGrowth(r *rig) {
	small, large := r.costs(10_000), r.costs(100_000)
	for i := range small {
		reportAtMost("ten times the files: "+small[i].name, large[i].value/small[i].value, 10, "times")
	}
}

func (r *rig) costs(files int) []cost {
	dir := r.tempDir()
	for i := range files {
		path := filepath.Join(dir, fmt.Sprintf("module%d/package%d/file%d.go", i/1000, i/50, i))
		check(os.MkdirAll(filepath.Dir(path), 0o755))
		check(os.WriteFile(path, fmt.Appendf(nil, "%1000d\n", i), 0o644))
	}
	commitAll(dir, "-c", "core.bigFileThreshold=1") // straight into a pack
	typical := func(sample func() time.Duration) float64 {
		samples := make([]time.Duration, 5)
		for i := range samples {
			time.Sleep(time.Second) // for what the last one left to the background
			samples[i] = sample()
		}
		return median(samples).Seconds()
	}

	in := r.install()
	first := in.command("run", "--dir", dir, "--", "true")
	costs := []cost{{"the first run", timed(func() { output(first) }).Seconds()}}
	syscall.Sync()
	costs = append(costs, cost{"a run after an edit", typical(in.runAfterEdit(dir))})
	id := in.airlock("create", "--dir", dir)
	costs = append(costs, cost{"checkpoint", typical(in.checkpointAfterEdit(id))}, cost{"diff", typical(in.diffAfterEdit(id))})

	guest := 0.0
	for _, pid := range children(in.serverPid()) {
		guest = max(guest, peakMiB(pid))
	}
	return append(costs,
		cost{"memory of the command line", float64(first.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)},
		cost{"memory of the server", peakMiB(in.serverPid())},
		cost{"memory of the guest", guest},
	)
}
