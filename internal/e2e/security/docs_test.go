//go:build linux

// Package security tests the promises of docs/security.md that no other topic does.
package security

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

const module = "../../.."

func TestEveryPromiseNamesATestThatExists(t *testing.T) {
	page := string(testenv.Must(os.ReadFile(filepath.Join(module, "docs", "security.md"))))
	_, promises, _ := strings.Cut(page, "\n## Promises\n")
	promises, _, _ = strings.Cut(promises, "\n## ")
	reference := regexp.MustCompile("`([a-z0-9/]+)\\.([A-Z][\\w/]+)`")
	rows := 0
	for line := range strings.Lines(promises) {
		if !strings.HasPrefix(line, "| ") || strings.Contains(line, "| Test |") {
			continue
		}
		rows++
		named := reference.FindAllStringSubmatch(line, -1)
		if named == nil {
			t.Errorf("no test is named in %s", line)
		}
		for _, match := range named {
			if !exists(match[1], match[2]) {
				t.Errorf("there is no test %s", match[0])
			}
		}
	}
	if rows == 0 {
		t.Error("the page has no promises")
	}
}

func exists(pkg, test string) bool {
	if pkg != "suite" {
		return strings.Contains(source(pkg+"/*_test.go"), "\nfunc "+test+"(")
	}
	group, name, _ := strings.Cut(test, "/")
	suite := source("provider/providertest/*.go")
	body := regexp.MustCompile(`(?s)\nfunc (\(f \*Fixture\) )?test` + group + `\(.*?\n}\n`).FindString(suite)
	return strings.Contains(suite, `t.Run("`+group+`"`) && strings.Contains(body, `t.Run("`+name+`"`)
}

func source(pattern string) string {
	var text strings.Builder
	for _, file := range testenv.Must(filepath.Glob(filepath.Join(module, "internal", pattern))) {
		text.Write(testenv.Must(os.ReadFile(file)))
	}
	return text.String()
}
