package cli

import (
	"slices"
	"testing"

	"github.com/airlock-run/airlock/api"
)

func TestStatusShowsOnlyMeasuredUsage(t *testing.T) {
	for want, usage := range map[string]api.Usage{
		"4KiB of disk": {DiskBytes: 4 << 10},
		"1.5s of CPU, 2MiB of memory, 3 pids, 4KiB of disk": {CPUSeconds: 1.5, MemoryBytes: 2 << 20, Pids: 3, DiskBytes: 4 << 10},
	} {
		rows := status{Usage: usage}.summary()
		if !slices.ContainsFunc(rows, func(row []string) bool { return slices.Equal(row, []string{"usage", want}) }) {
			t.Errorf("want the usage %q in %q", want, rows)
		}
	}
}
