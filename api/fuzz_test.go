package api

import (
	"testing"
)

func FuzzUnits(f *testing.F) {
	for _, seed := range []string{"512m", "1.5 GiB", "0", "8191p", "1h30m", "90 S", "-1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := ParseSize(text); err == nil {
			if again, err := ParseSize(size.String()); size < 0 || err != nil || again != size {
				t.Errorf("the size %d is written %s, and read back as %d, %v", size, size, again, err)
			}
		}
		var duration, again Duration
		if duration.UnmarshalText([]byte(text)) == nil {
			if err := again.UnmarshalText([]byte(duration.String())); duration < 0 || err != nil || again != duration {
				t.Errorf("the duration %d is written %s, and read back as %d, %v", duration, duration, again, err)
			}
		}
	})
}
