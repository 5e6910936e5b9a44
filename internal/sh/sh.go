// Package sh writes text for a POSIX shell.
package sh

import "strings"

// Quote makes text one word.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
