package e2bapi

import (
	"cmp"
	"math"

	"github.com/airlock-run/airlock/api"
)

// size is how large a sandbox is. In a request, zero leaves it as it is.
type size struct {
	CPUCount uint16 `json:"cpuCount"`
	MemoryMB uint32 `json:"memoryMB"`
}

func sizeOf(limits api.Limits) size {
	return size{uint16(math.Ceil(limits.CPUs)), uint32(limits.Memory >> 20)}
}

// differsFrom reports whether it asks for a change.
func (s size) differsFrom(current size) bool {
	return size{cmp.Or(s.CPUCount, current.CPUCount), cmp.Or(s.MemoryMB, current.MemoryMB)} != current
}

// limits asks for nothing where the size is the profile's own, whose CPUs may be a fraction.
func (s size) limits(profile api.Limits) (limits api.Limits) {
	if s.CPUCount != sizeOf(profile).CPUCount {
		limits.CPUs = float64(s.CPUCount)
	}
	if s.MemoryMB != sizeOf(profile).MemoryMB {
		limits.Memory = api.Size(s.MemoryMB) << 20
	}
	return limits
}
