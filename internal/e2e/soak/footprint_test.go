//go:build linux

package soak

import (
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/provider/trash"
	"github.com/airlock-run/airlock/internal/testenv"
)

// footprint is what a server with no session holds.
type footprint struct {
	HeapKiB, ResidentKiB    int
	Goroutines, Descriptors int
	Packs                   int // open; an owner has one for each upload that ever ran at once

	DatabaseKiB, ContentKiB int
	VolumeFiles, OtherFiles int
	Discarded               int // still to be deleted when the work ended
}

// atRest measures a server once it has no client, and requires that it has no session, process, mount or cgroup.
func atRest(t *testing.T, h *e2e.Home, server *e2e.Server, workers []*worker) (f footprint) {
	for _, w := range workers {
		w.c.Close()
	}
	discarded := func() int { return len(testenv.Must(os.ReadDir(filepath.Join(h.Dir, "native", "trash")))) }
	if f.Discarded = discarded(); f.Discarded > trash.MaxBacklog+clients {
		t.Errorf("the server has outrun its trash, which holds %d things", f.Discarded)
	}
	h.OK("gc")
	testenv.Same(t, nil, h.JSON[[]api.Session]("ls", "--all"))
	testenv.Eventually(t, "processes, mounts and cgroups to be gone", func() bool { return len(h.Leaks()) == 0 })
	for left := discarded(); left > 0; left = discarded() {
		testenv.Eventually(t, "the trash to shrink", func() bool { return discarded() < left })
	}

	// Each scrape makes garbage, so scraping leads to collections, and the heap is smallest just after one.
	metric := scrape(server)
	f.HeapKiB = math.MaxInt
	for enough := metric("go_gc_duration_seconds_count") + 4; metric("go_gc_duration_seconds_count") < enough; {
		metric = scrape(server)
		f.HeapKiB = min(f.HeapKiB, metric("go_memstats_heap_alloc_bytes")>>10)
	}
	f.ResidentKiB, f.Goroutines = metric("process_resident_memory_bytes")>>10, metric("go_goroutines")

	for _, descriptor := range testenv.Must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", h.ServerPid()))) {
		if target, _ := os.Readlink(descriptor); strings.HasSuffix(target, ".pack") {
			f.Packs++
		} else {
			f.Descriptors++
		}
	}
	f.measureDisk(h.Dir)
	return f
}

func scrape(server *e2e.Server) func(name string) int {
	response := testenv.Must(http.Get(server.URL + "/metrics"))
	defer response.Body.Close()
	text := string(testenv.Must(io.ReadAll(response.Body)))
	return func(name string) int {
		_, rest, _ := strings.Cut(text, "\n"+name+" ")
		value, _, _ := strings.Cut(rest, "\n")
		return int(testenv.Must(strconv.ParseFloat(value, 64)))
	}
}

func (f *footprint) measureDisk(home string) {
	var content int64
	_ = filepath.WalkDir(home, func(path string, _ fs.DirEntry, err error) error {
		info, statErr := os.Lstat(path)
		switch name := strings.TrimPrefix(path, home+"/"); {
		case err != nil || statErr != nil:
		case name == "airlock.db":
			f.DatabaseKiB = int(info.Size() >> 10)
		case strings.Contains(name, "/volumes/"):
			f.VolumeFiles++
		case strings.HasPrefix(name, "content/"):
			content += info.Size()
		default:
			f.OtherFiles++
		}
		return nil
	})
	f.ContentKiB = int(content >> 10)
}

// wantNoMoreThan allows less than one goroutine, descriptor or file for each run of any one job.
func (f footprint) wantNoMoreThan(t *testing.T, before footprint, sessions int) {
	for _, c := range []struct {
		what       string
		got, limit int
	}{
		{"KiB of heap", f.HeapKiB, before.HeapKiB + 2<<10},
		{"KiB resident", f.ResidentKiB, 2 * before.ResidentKiB},
		{"goroutines", f.Goroutines, before.Goroutines + 10},
		{"descriptors", f.Descriptors, before.Descriptors + 10},
		{"open packs", f.Packs, clients + users},
		{"files of volumes", f.VolumeFiles, 16 * 40}, // the spares
		{"other files", f.OtherFiles, before.OtherFiles + 10},
		{"KiB of content", f.ContentKiB, before.ContentKiB + 512},
		// The audit log grows to its own bound.
		{"KiB of database", f.DatabaseKiB, before.DatabaseKiB + 2<<10 + sessions},
	} {
		if c.got > c.limit {
			t.Errorf("the server has %d %s, and should have at most %d", c.got, c.what, c.limit)
		}
	}
}

// troubleIn returns all of a server's log but the lines of its ordinary work.
func troubleIn(log string) string {
	ordinary := regexp.MustCompile(`\[timing\]|listening on|server started|draining|sweep: remove`)
	var trouble strings.Builder
	for line := range strings.Lines(log) {
		if !ordinary.MatchString(line) {
			trouble.WriteString(line)
		}
	}
	return trouble.String()
}
