package daytona

import (
	"fmt"
	"math"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// cpusPerCore is how many processors a sandbox sees for each of Daytona's cores.
const cpusPerCore = 2

// size is what Daytona reserves for a sandbox, and what it lets it grow to.
type size struct {
	Cores        float64 `json:"cpu,omitempty"`
	MaxCores     float64 `json:"cores_max,omitempty"`
	MemoryMiB    int64   `json:"memory_mib,omitempty"`
	MaxMemoryMiB int64   `json:"memory_max_mib,omitempty"`
}

func (s size) describe() string {
	return fmt.Sprintf("%g CPUs and %d MiB of memory", s.MaxCores*cpusPerCore, s.MaxMemoryMiB)
}

// sizeOf rounds down to what Daytona can make. All of it is reserved: memory that
// is still to come is hidden from programs that size themselves by it.
func sizeOf(limits api.Limits) (size, error) {
	if limits.CPUs > 0 && limits.CPUs < 1 {
		return size{}, fault.New(fault.Unsupported, "%s cannot limit a sandbox to %g CPUs, since it gives whole ones", name, limits.CPUs).
			Fix("give at least 1, or choose another provider")
	}
	cores, memory := math.Floor(limits.CPUs)/cpusPerCore, int64(limits.Memory>>20)
	return size{Cores: cores, MaxCores: cores, MemoryMiB: memory, MaxMemoryMiB: memory}, nil
}

// checkWithin fails if a sandbox may grow past what was ordered. Zero is no limit.
func (s size) checkWithin(ordered size) error {
	if exceeds(s.MaxCores, ordered.MaxCores) || exceeds(s.MaxMemoryMiB, ordered.MaxMemoryMiB) {
		return fault.New(fault.Unsupported, "%s did not limit the sandbox to %s, as asked", name, ordered.describe()).
			Fix("raise --cpus and --memory to its smallest size, or choose another provider")
	}
	return nil
}

func exceeds[T int64 | float64](got, limit T) bool { return limit > 0 && (got == 0 || got > limit) }
