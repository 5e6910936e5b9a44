//go:build linux

package manual_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

var (
	code        = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func prose(page string) string { return code.ReplaceAllString(read(page), "") }

func hasAnchor(page, anchor string) bool {
	for _, title := range heading.FindAllStringSubmatch(prose(page), -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestLinksLeadSomewhereAndTheReadmeListsEveryPage(t *testing.T) {
	for _, pattern := range []string{"*.md", "docs/*.md"} {
		for _, path := range testenv.Must(filepath.Glob(filepath.Join(checkout, pattern))) {
			page := testenv.Must(filepath.Rel(checkout, path))
			if strings.HasPrefix(page, "docs/") && !strings.Contains(read("README.md"), "("+page+")") {
				t.Errorf("the README does not list %s", page)
			}
			for _, match := range link.FindAllStringSubmatch(prose(page), -1) {
				target, anchor := page, match[2]
				if match[1] != "" {
					target = filepath.Join(filepath.Dir(page), match[1])
				}
				if _, err := os.Stat(filepath.Join(checkout, target)); err != nil || anchor != "" && !hasAnchor(target, anchor) {
					t.Errorf("%s: %s leads nowhere", page, match[0][1:])
				}
			}
		}
	}
}
