package e2bapi

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

const maxSamples = 720

type metric struct {
	Timestamp     time.Time `json:"timestamp"`
	TimestampUnix int64     `json:"timestampUnix"`
	CPUCount      uint16    `json:"cpuCount"`
	CPUUsedPct    float64   `json:"cpuUsedPct"`
	MemUsed       int64     `json:"memUsed"`
	MemTotal      int64     `json:"memTotal"`
	MemCache      int64     `json:"memCache"`
	DiskUsed      int64     `json:"diskUsed"`
	DiskTotal     int64     `json:"diskTotal"`
}

// metrics takes a sample and gives it after the earlier ones. A sandbox that nobody asks about costs nothing.
func metrics(c *call) error {
	query := c.request.URL.Query()
	start, startErr := strconv.ParseInt(cmp.Or(query.Get("start"), "0"), 10, 64)
	end, endErr := strconv.ParseInt(cmp.Or(query.Get("end"), strconv.Itoa(math.MaxInt32)), 10, 64)
	if startErr != nil || endErr != nil || start > end {
		return fault.New(fault.Invalid, "start and end are Unix times, in that order")
	}
	if !c.sandbox.Term().Paused {
		if err := c.sandbox.sample(c.ctx); err != nil {
			return err
		}
	}
	c.sandbox.mu.Lock()
	samples := append([]metric{}, c.sandbox.samples...)
	c.sandbox.mu.Unlock()
	// The SDKs round both ends to the nearest second.
	return c.reply(http.StatusOK, slices.DeleteFunc(samples, func(m metric) bool { return m.TimestampUnix+1 < start || m.TimestampUnix-1 > end }))
}

func (s *sandbox) sample(ctx context.Context) error {
	lease, err := s.Use(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	usage, usageErr := s.Usage(ctx)
	disk, diskErr := lease.Guest.DiskUsed(ctx)
	if err := cmp.Or(usageErr, diskErr); err != nil {
		return err
	}
	info, now := s.Info(), time.Now().UTC()
	s.mu.Lock()
	defer s.mu.Unlock()
	since := info.CreatedAt
	if len(s.samples) > 0 {
		since = s.samples[len(s.samples)-1].Timestamp
	}
	busy := (usage.CPUSeconds - s.cpuTime) / max(now.Sub(since).Seconds(), 1e-3) / info.Limits.CPUs
	s.cpuTime = usage.CPUSeconds
	s.samples = append(s.samples[max(0, len(s.samples)+1-maxSamples):], metric{
		Timestamp: now, TimestampUnix: now.Unix(), CPUCount: sizeOf(info.Limits).CPUCount, CPUUsedPct: math.Round(min(max(busy, 0), 1)*1e4) / 100,
		MemUsed: usage.MemoryBytes, MemTotal: int64(info.Limits.Memory), DiskUsed: max(disk, usage.DiskBytes), DiskTotal: int64(info.Limits.Disk),
	})
	return nil
}
