//go:build linux

package projects

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/tree"
)

// editor writes shell scripts that make random edits. Few names make them collide often.
type editor struct{ *rand.Rand }

func (e editor) path() string {
	names := []string{"a", "b", "c d", "-e", "é", `f'"$(printf '\377')"'`, "g\nh", `i"\`, "j "}
	parts := make([]string, 1+e.IntN(3))
	for i := range parts {
		parts[i] = names[e.IntN(len(names))]
	}
	return "'./" + strings.Join(parts, "/") + "'"
}

// editing has clear, which makes room for a new entry without following a link.
const editing = `
parents() { [ "$1" = . ] && return; parents "${1%/*}"; if [ -L "$1" ] || [ ! -d "$1" ]; then rm -f "$1"; mkdir "$1"; fi; }
reach() { parents "${1%/*}"; }
clear() { reach "$1"; rm -rf "$1"; }
file() { reach "$1"; if [ -L "$1" ] || [ ! -f "$1" ]; then rm -rf "$1"; seq 30 >"$1"; fi; }
`

func (e editor) script(edits int) string {
	var script strings.Builder
	for range edits {
		forms := []string{
			`clear "$p"`,
			`clear "$p"; mkdir "$p"`,
			`clear "$p"; : >"$p"`,
			`clear "$p"; ln -s "../nowhere $n" "$p"`,
			`clear "$p"; printf '\0\377%s' $n >"$p"`,
			`clear "$p"; printf 'crlf\r\n%s\r\n' $n >"$p"`,
			`file "$p"; chmod +x "$p"`,
			`file "$p"; chmod -x "$p"`,
			`file "$p"; printf 'no end %s' $n >>"$p"`,
			`file "$p"; LC_ALL=C sed -i "${n}d; 1s/^/$n/" "$p"`,
			`file "$p"; mv "$p" moving; clear "$q"; mv moving "$q"`,
		}
		fmt.Fprintf(&script, "p=%s q=%s n=%d; %s\n", e.path(), e.path(), 1+e.IntN(30), forms[e.IntN(len(forms))])
	}
	return editing + script.String()
}

func TestRandomEditsComeBackExactly(t *testing.T) {
	u := newUser(t)
	applied, direct, patched := u.in("applied"), u.in("direct"), u.in("patched")
	withoutDirs := func(files tree.Manifest) tree.Manifest {
		return files.Filter(func(e *tree.Entry) bool { return e.Kind != tree.Dir })
	}
	for seed := range uint64(4) {
		e := editor{rand.New(rand.NewPCG(seed, 1))}
		// Each round starts from the last one's result, so copy-in is incremental.
		start, edits := e.script(30), e.script(30)
		applied.sh(start)
		direct.sh(start + edits)
		before := applied.files()

		applied.run(edits, "--name", "s", "--patch", "../patch")
		// Git removes no empty directory to make room for a file, and holds none.
		patched.sh(`find . -mindepth 1 -delete; cp -a ../applied/. .; find . -mindepth 1 -type d -empty -delete; git apply --allow-empty --whitespace=nowarn ../patch`)
		u.sameFiles(withoutDirs(patched.files()), withoutDirs(direct.files()))

		applied.OK("apply")
		u.sameFiles(applied.files(), direct.files())
		applied.OK("apply", "--undo")
		u.sameFiles(applied.files(), before)
		applied.OK("apply")
		applied.OK("rm", "s")
		if t.Failed() {
			t.Fatalf("seed %d", seed)
		}
	}
}
