package patch

import (
	"bytes"
	"testing"
)

func FuzzMerge(f *testing.F) {
	f.Add([]byte("a\nb\nc\nd\n"), []byte("A\nb\nc\nd\n"), []byte("a\nb\nc\nD"))
	f.Add([]byte("a\r\n"), []byte(""), []byte("a\r\na\r\n"))
	f.Fuzz(func(t *testing.T, base, ours, theirs []byte) {
		if !IsText(base) || !IsText(ours) || !IsText(theirs) {
			return
		}
		if merged, ok := Merge(base, base, theirs); !ok || !bytes.Equal(merged, theirs) {
			t.Errorf("one side's edit alone gave %q, %v", merged, ok)
		}
		merged, ok := Merge(base, ours, theirs)
		if swapped, swappedOK := Merge(base, theirs, ours); ok != swappedOK || ok && !bytes.Equal(merged, swapped) {
			t.Errorf("got %q, %v, and with the sides swapped %q, %v", merged, ok, swapped, swappedOK)
		}
	})
}
