//go:build linux

package main

import (
	"fmt"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"
)

// contender is one way to do the job that is being timed.
type contender struct {
	name string
	// sample does the job once, and returns how long the part that counts took. It is nil if the peer is not available.
	sample func() time.Duration
	// target is how many times faster than this peer Airlock aims to be. Zero is no target.
	target float64
}

func timed(work func()) time.Duration {
	started := time.Now()
	work()
	return time.Since(started)
}

// whole makes a sample of all of work.
func whole(work func()) func() time.Duration { return func() time.Duration { return timed(work) } }

// compare prints the medians of Airlock and its peers. They take turns, after one
// round of warming up, so that the machine's changing load falls on all alike.
func (r *rig) compare(job string, rounds int, ours func() time.Duration, peers ...contender) {
	all := append([]contender{{sample: ours}}, peers...)
	samples := make([][]time.Duration, len(all))
	for round := range rounds + 1 {
		for i, c := range all {
			if check(r.ctx.Err()); c.sample == nil {
				continue
			}
			// What one leaves to do in the background is not the next one's to pay for.
			took := c.sample()
			time.Sleep(min(took/2+5*time.Millisecond, time.Second))
			if round > 0 {
				samples[i] = append(samples[i], took)
			}
		}
	}
	own := median(samples[0])
	for i, peer := range peers {
		if peer.sample == nil {
			printRow(job, milliseconds(own), peer.name+": not available", "", "")
			continue
		}
		theirs := median(samples[i+1])
		ratio, target := float64(theirs)/float64(own), ""
		if peer.target > 0 {
			target = verdict(fmt.Sprintf("%gx", peer.target), ratio >= peer.target)
			r.outcomes = append(r.outcomes, outcome{job, peer.name, ratio, peer.target})
		}
		printRow(job, milliseconds(own), peer.name+": "+milliseconds(theirs), fmt.Sprintf("%.2fx", ratio), target)
	}
}

// reportAtMost prints a figure that has a ceiling and no peer.
func reportAtMost(job string, value, ceiling float64, unit string) {
	printRow(job, fmt.Sprintf("%.3g %s", value, unit), "", "", verdict(fmt.Sprintf("at most %g", ceiling), value <= ceiling))
}

func verdict(target string, met bool) string {
	if met {
		return target + ", met"
	}
	return target + ", MISSED"
}

func median(samples []time.Duration) time.Duration {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

func milliseconds(d time.Duration) string {
	if d >= 100*time.Millisecond {
		return fmt.Sprintf("%d ms", d.Milliseconds())
	}
	return fmt.Sprintf("%.3g ms", d.Seconds()*1000)
}

func printHeading() {
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	model := regexp.MustCompile(`model name\s*: (.*)|$`).FindSubmatch(cpuinfo)[1]
	fmt.Printf("%d cores, %s, Linux %s, %s, uid %d\n\n", runtime.NumCPU(), model, strings.TrimSpace(string(kernel)), runtime.Version(), os.Geteuid())
	printRow("Job", "Airlock", "Peer", "Faster by", "Target")
	printRow("---", "---", "---", "---", "---")
}

func printRow(job, ours, peer, ratio, target string) {
	fmt.Printf("| %-52s | %-10s | %-42s | %-9s | %-17s |\n", job, ours, peer, ratio, target)
}
