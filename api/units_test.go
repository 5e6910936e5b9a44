package api

import "testing"

func TestSizes(t *testing.T) {
	for text, want := range map[string]string{"512m": "512m", "4G": "4g", "1.5GiB": "1536m", " 2 kb": "2k", "1000": "1000", "7b": "7", "0": "0"} { //nolint:gocritic // the spaces are the case
		if got, err := ParseSize(text); err != nil || got.String() != want {
			t.Errorf("ParseSize(%q) = %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "m", "-1", "1x", "1.2.3m", "4gg", "1e3", "9999999p", "1ib"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("ParseSize(%q) = %v, want an error", text, got)
		}
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]string{"90s": "1m30s", "10M": "10m", "1h 30m": "1h30m", "168h": "168h", "0": "0s", "10s": "10s"} {
		var got Duration
		if err := got.UnmarshalText([]byte(text)); err != nil || got.String() != want {
			t.Errorf("%q = %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "5", "-1s", "soon"} {
		if new(Duration).UnmarshalText([]byte(text)) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
