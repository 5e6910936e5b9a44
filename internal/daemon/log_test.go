//go:build unix

package daemon

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
)

func TestLogIsBoundedAndKeepsItsDescriptor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "server.log")
	file, err := openLog(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	log := &Log{Path: path, File: file}
	for range 9 {
		if _, err := log.Write(make([]byte, maxLogSize/4)); err != nil {
			t.Fatal(err)
		}
	}
	_, _ = file.WriteString("panic")
	current, _ := os.ReadFile(path)
	previous, _ := os.ReadFile(path + ".1")
	if len(previous) != maxLogSize || len(current) != maxLogSize/4+5 || !bytes.HasSuffix(current, []byte("panic")) {
		t.Errorf("the files hold %d and %d bytes", len(previous), len(current))
	}
}
