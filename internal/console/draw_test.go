package console

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestStyled(t *testing.T) {
	for text, want := range map[string][]run{
		"a\r\nb\r\n":                       {{"", "a\nb\n"}},
		"10%\r50%\r100%\ndone\r":           {{"", "100%\ndone"}},
		"\x1b[1;31mno\x1b[22m!\x1b[m.":     {{"red bold", "no"}, {"red", "!"}, {"", "."}},
		"\x1b[38;5;31ma\x1b[48;2;1;1;1mb":  {{"", "a"}, {"", "b"}},
		"\x1b]8;;javascript:x\x07link":     {{"", "link"}},
		"\x1b[2J\x1b[Hkept":                {{"", "kept"}},
		"\x1b]0;never closed\nstill shown": {{"", "\x1b]0;never closed\nstill shown"}},
	} {
		got, _ := styled([]byte(text), false)
		testenv.Same(t, want, got)
	}
}

func TestStyledIsBounded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"\n", "\r", "x", "\xff", "\x1b", "\x1b[", "\x1b[31mx", "\x1b[38m", "\x1b[38;2m", "\x1b]", "m", ";"}
	for range 20 {
		var text []byte
		for some := pieces[random.IntN(len(pieces)):]; len(text) < 2*tailBytes; {
			text = append(text, some[random.IntN(len(some))]...)
		}
		runs, cut := styled(text, false)
		var shown strings.Builder
		for _, r := range runs {
			shown.WriteString(r.Text)
		}
		if lines := strings.Count(shown.String(), "\n"); !cut || len(runs) > maxRuns || shown.Len() > tailBytes || lines > tailLines {
			t.Fatalf("%d runs, %d bytes and %d lines; cut is %t", len(runs), shown.Len(), lines, cut)
		}
	}
}

func TestVisible(t *testing.T) {
	testenv.Same(t, "é 日本\t␛␍\\u202egnp.sh\\u200b\uFFFD\n", visible("é 日本\t\x1b\r\u202egnp.sh\u200b\xff\n"))
}

func TestNumbered(t *testing.T) {
	const text = "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -7,2 +9,3 @@\n same\n--- old\n+++ new\n+@@ -1 +1 @@\n\\ No newline at end of file\n"
	want := []diffLine{{"same", 7, 9, "same"}, {"del", 8, 0, "-- old"}, {"add", 0, 10, "++ new"}, {"add", 0, 11, "@@ -1 +1 @@"}}
	testenv.Same(t, want, numbered(text, 1, 5))
}

func TestChartStacksUsers(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)
	usage := []api.DailyUsage{{Day: "2026-03-09", User: "u1", Dollars: 10}}
	for i := 1; i <= 7; i++ {
		usage = append(usage, api.DailyUsage{Day: "2026-03-10", User: fmt.Sprint("u", i), Dollars: float64(8 - i)})
	}
	c := chartOf(usage, metrics[0], 10, now)
	testenv.Same(t, tick{"0.00%", "$40.00"}, c.Grid[gridLines])
	testenv.Same(t, []series{{"u1", "$17.00"}, {"u2", "$6.00"}, {"u3", "$5.00"}, {"u4", "$4.00"}, {"u5", "$3.00"}, {"2 others", "$3.00"}}, c.Legend)
	testenv.Same(t, block{"81.50%", "75.00%", "7.00%", "25.00%", 0, "Mar 9, u1: $10.00"}, c.Blocks[0])
	testenv.Same(t, block{"91.50%", "30.00%", "7.00%", "7.50%", 5, "Mar 10, 2 others: $3.00"}, c.Blocks[6])
}
