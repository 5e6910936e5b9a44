package config

import (
	"bytes"
	"encoding"
	"flag"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

const referenceHead = `# Settings

<!-- Generated from the doc tags in internal/config by: go test ./internal/config -update -->

The server reads ` + "`config.toml`" + ` in ` + "`~/.config/airlock`" + `, or in ` + "`AIRLOCK_HOME`" + `. An unknown key or a bad value stops start-up
with the reason. Under ` + "`airlock serve`" + ` the variables override the file; lists in them are comma-separated.
Sizes read as ` + "`512m` or `4g`, and durations as `90s` or `1h30m`" + `. A project's own settings are in [airlock.toml](airlock-toml.md).
`

func TestTheReferenceIsFresh(t *testing.T) {
	page := bytes.NewBufferString(referenceHead)
	describe(t, page, "", "", reflect.ValueOf(Default(false)))
	testenv.Generated(t, "../../docs/settings.md", page.Bytes(), *update)
}

// describe writes a table's keys, and then the tables below it.
func describe(t *testing.T, page *bytes.Buffer, table, summary string, section reflect.Value) {
	var rows []string
	var below []func()
	for field, value := range section.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
		if key == "-" || !field.IsExported() {
			continue
		}
		doc, name := field.Tag.Get("doc"), strings.TrimPrefix(strings.Trim(table, "[]")+"."+key, ".")
		switch kind := field.Type.Kind(); {
		case isTable(field.Type):
			below = append(below, func() { describe(t, page, "["+name+"]", doc, value) })
		case kind == reflect.Map && isTable(field.Type.Elem()):
			below = append(below, func() { describe(t, page, "["+name+".NAME]", doc, reflect.Zero(field.Type.Elem())) })
		case kind == reflect.Slice && isTable(field.Type.Elem()):
			below = append(below, func() { describe(t, page, "[["+name+"]]", doc, reflect.Zero(field.Type.Elem())) })
		default:
			if doc == "" {
				t.Errorf("the setting %s has no doc tag", name)
			}
			fallback := ""
			if !value.IsZero() {
				fallback = fmt.Sprint(value)
			}
			rows = append(rows, fmt.Sprintf("| %s | %s | %s | %s |\n", code(key), code(fallback), code(field.Tag.Get("env")), doc))
		}
	}
	if table != "" {
		fmt.Fprintf(page, "\n## `%s`\n", table)
	}
	if summary != "" {
		fmt.Fprintf(page, "\n%s\n", summary)
	}
	if len(rows) > 0 {
		page.WriteString("\n| Key | Default | Variable | Meaning |\n|---|---|---|---|\n" + strings.Join(rows, ""))
	}
	for _, write := range below {
		write()
	}
}

func isTable(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}
