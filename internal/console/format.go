package console

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/sh"
)

const day = 24 * time.Hour

var formats = template.FuncMap{
	"relative": relative, "length": length, "number": number[int], "number64": number[int64], "counted": counted,
	"dollars": dollars, "spend": api.Dollars, "size": size, "clip": clip, "oneLine": oneLine, "nameOf": nameOf,
	"stamp": func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
	"words": func(name any) string { return strings.NewReplacer("_", " ", ".", " ").Replace(fmt.Sprint(name)) },
	"text":  func(name any) string { return fmt.Sprint(name) },
	"join":  strings.Join, "commandLine": commandLine,
}

// visible writes out the characters that would hide or reorder the text around them.
func visible(text string) string {
	const pictures, joiner = '\u2400', '\u200d' // of the C0 controls; of emoji
	var shown strings.Builder
	shown.Grow(len(text))
	for _, r := range text {
		switch {
		case r == '\n' || r == '\t' || r == joiner || unicode.IsGraphic(r):
			shown.WriteRune(r)
		case r < ' ':
			shown.WriteRune(pictures + r)
		default:
			shown.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return shown.String()
}

// oneLine keeps a name's line breaks from passing for spaces.
func oneLine(name string) string { return strings.NewReplacer("\n", "␊", "\t", "␉").Replace(name) }

func clip(limit int, text string) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}

// commandLine writes the start of a command, and of one that session.Shell wraps only its script.
func commandLine(argv []string) string {
	const limit = 200
	if len(argv) > 0 && slices.Equal(argv, session.Shell(argv[len(argv)-1])) {
		return clip(limit, argv[len(argv)-1])
	}
	var words []string
	for _, word := range argv[:min(len(argv), limit)] {
		if word = clip(limit, word); word == "" || strings.ContainsAny(word, " \t\n'\"") {
			word = sh.Quote(word)
		}
		words = append(words, word)
	}
	return clip(limit, strings.Join(words, " "))
}

func nameOf(s api.Session) string { return cmp.Or(s.Name, s.ID) }

// relative writes a moment to the minute, so that a page at rest does not change each second.
func relative(moment time.Time) string {
	var span string
	switch distance := time.Since(moment).Abs(); {
	case distance < time.Minute:
		return "just now"
	case distance < time.Hour:
		span = fmt.Sprintf("%d min", distance/time.Minute)
	case distance < 2*day:
		span = fmt.Sprintf("%d h", distance.Round(time.Hour)/time.Hour)
	default:
		span = fmt.Sprintf("%d days", distance.Round(day)/day)
	}
	if time.Until(moment) > 0 {
		return "in " + span
	}
	return span + " ago"
}

func length(d time.Duration) string {
	switch {
	case d == 0:
		return "0 s"
	case d < 100*time.Microsecond:
		return "< 0.1 ms"
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.1f ms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < time.Hour:
		return fmt.Sprintf("%.1f min", d.Minutes())
	}
	return fmt.Sprintf("%.1f h", d.Hours())
}

func number[T int | int64](n T) string {
	digits := strconv.FormatInt(int64(n), 10)
	for at := len(digits) - 3; at > 0 && n > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func dollars(amount float64) string {
	if amount > 0 && amount < 0.01 {
		return fmt.Sprintf("$%.4f", amount)
	}
	return fmt.Sprintf("$%.2f", amount)
}

func size(bytes api.Size) string {
	value, units := float64(bytes), []string{"bytes", "KiB", "MiB", "GiB", "TiB"}
	for ; value >= 1024 && len(units) > 1; units = units[1:] {
		value /= 1024
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + " " + units[0]
}

// percent writes a coordinate of a drawing. The security policy allows no style attribute, so bars are SVG.
func percent(part, whole float64) string { return fmt.Sprintf("%.2f%%", 100*part/cmp.Or(whole, 1)) }

// pager is one page of a long list.
type pager struct {
	From, To, Total int    // counted from 1
	Previous, Next  string // values of the parameter "page"; empty if there is none
}

// paginate returns the page that asked names, or the nearest one.
func paginate(total, perPage int, asked string) (p pager, start, end int) {
	wanted, _ := strconv.Atoi(asked)
	last := max(1, (total+perPage-1)/perPage)
	current := min(max(wanted, 1), last)
	start, end = (current-1)*perPage, min(current*perPage, total)
	p = pager{From: start + 1, To: end, Total: total}
	if current > 1 {
		p.Previous = strconv.Itoa(current - 1)
	}
	if current < last {
		p.Next = strconv.Itoa(current + 1)
	}
	return p, start, end
}
