package tree

import (
	"strings"
	"testing"
)

func FuzzPatterns(f *testing.F) {
	f.Add("*.log\n!keep.log\n/build/\n", "src/a.log")
	f.Add("**/[[:alpha:]a-c]?\\*/**", "x/bb*/y")
	f.Fuzz(func(t *testing.T, patterns, path string) {
		if CheckPath(path) != nil {
			return
		}
		if globs, err := ParseGlobs([]string{patterns}); err == nil {
			globs.Match(path)
		}
		var ignore Ignore
		ignore.Add("", []byte(patterns))
		if ignore.Match(path, true) && !ignore.Match(path+"/below", false) {
			t.Error("a file in an ignored directory is not ignored")
		}
		var elsewhere Ignore
		if elsewhere.Add("dir", []byte(patterns)); !strings.HasPrefix(path, "dir/") && elsewhere.Match(path, false) {
			t.Error("an ignore file reaches outside its directory")
		}
	})
}
