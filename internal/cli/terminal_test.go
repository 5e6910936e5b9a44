package cli

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
)

func TestDetachKeysAreFoundAcrossReads(t *testing.T) {
	for keys, want := range map[string]string{"ls\x10\x11rest": "ls", "a\x10b\x11\x10\x10\x11": "a\x10b\x11\x10"} {
		for _, reader := range []io.Reader{strings.NewReader(keys), iotest.OneByteReader(strings.NewReader(keys))} {
			if got, err := io.ReadAll(untilDetached(reader, func() {})); string(got) != want || !errors.Is(err, errDetached) {
				t.Errorf("%q passed as %q, %v", keys, got, err)
			}
		}
	}
}

func TestLoneCtrlPReachesTheCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keys, keyboard := io.Pipe()
		defer keyboard.Close()
		passed := untilDetached(keys, func() {})
		_, _ = keyboard.Write([]byte{detachFirst})
		got := make([]byte, 2)
		if n, err := passed.Read(got); n != 1 || got[0] != detachFirst || err != nil {
			t.Errorf("got %q, %v", got[:n], err)
		}
	})
}

func TestTablesCannotSteerATerminal(t *testing.T) {
	var table strings.Builder
	if err := printTable(&table, [][]string{{"NAME", "NOTE"}, {"é\x1b[2J\n\t\u202e", ""}}); err != nil {
		t.Fatal(err)
	}
	if want := "NAME                NOTE\n" + `é\x1b[2J\n\t\u202e` + "\n"; table.String() != want {
		t.Errorf("got %q, want %q", table.String(), want)
	}
}
