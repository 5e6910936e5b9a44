package project

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzEnvFile(f *testing.F) {
	f.Add("\ufeff# note\r\nexport A=b # c\r\nB=\"two\nlines\\n\"\nC='$x'\n")
	f.Add("A=\"open")
	path := filepath.Join(f.TempDir(), "env")
	f.Fuzz(func(t *testing.T, text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		env, _ := ReadEnvFile(path)
		for name, value := range env {
			if !isVariableName(name) || strings.Contains(value, "\x00") {
				t.Errorf("got %q=%q", name, value)
			}
		}
	})
}
