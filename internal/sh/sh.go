// Package sh writes text for a POSIX shell, and reads paths as one does.
package sh

import "strings"

// Quote makes text one word.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// ExpandHome puts home in place of a path's leading ~.
func ExpandHome(path, home string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return home + path[1:]
	}
	return path
}
