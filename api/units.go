package api

import (
	"bytes"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// Size is a number of bytes, written as Docker writes it: 512m, 4g, 1.5GiB. Units are binary.
type Size int64

const sizeUnits = "kmgtp"

// ParseSize reads a size. Case and a space before the unit do not matter.
func ParseSize(text string) (Size, error) {
	lower := strings.ToLower(strings.TrimSpace(text))
	unit := strings.TrimLeft(lower, "0123456789.")
	value, err := strconv.ParseFloat(lower[:len(lower)-len(unit)], 64)
	unit = strings.TrimSpace(unit)
	if unit != "" {
		if power := strings.IndexByte(sizeUnits, unit[0]); power >= 0 {
			value *= math.Pow(1024, float64(power+1))
			unit = strings.Replace(unit[1:], "ib", "b", 1)
		}
	}
	if err != nil || (unit != "" && unit != "b") || value >= math.MaxInt64 {
		return 0, fault.New(fault.Invalid, "%q is not a size", text).Fix("write a number and a unit, such as 512m or 4g")
	}
	return Size(value), nil
}

// String gives the exact size in the largest unit that divides it.
func (s Size) String() string {
	unit := ""
	for i := 0; i < len(sizeUnits) && s != 0 && s%1024 == 0; i++ {
		s, unit = s/1024, sizeUnits[i:i+1]
	}
	return strconv.FormatInt(int64(s), 10) + unit
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) (err error) {
	*s, err = ParseSize(string(text))
	return err
}

// Duration is a length of time, written as Go writes it: 90s, 10m, 1h30m.
type Duration time.Duration

// Std returns d as the standard library's type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// String leaves out the zero minutes and seconds that time.Duration prints.
func (d Duration) String() string {
	text := d.Std().String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. It refuses negative durations.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(strings.ToLower(strings.Join(strings.Fields(string(text)), "")))
	if err != nil || parsed < 0 {
		return fault.New(fault.Invalid, "%q is not a duration", text).Fix("write a number and a unit, such as 90s, 10m or 1h30m")
	}
	*d = Duration(parsed)
	return nil
}

// UnmarshalTOML keeps a settings file's bare number from being taken for nanoseconds.
func (d *Duration) UnmarshalTOML(value []byte) error { return d.UnmarshalText(bytes.Trim(value, `"'`)) }
