package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
)

// jsonFlag adds --json to a command.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

// printJSON writes a result as indented JSON.
func printJSON[T any](w io.Writer, value T) error {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printList writes a listing: a JSON array, or a table with a row for each item.
func printList[T any](w io.Writer, asJSON bool, items []T, header []string, row func(T) []string) error {
	if asJSON {
		return printJSON(w, append([]T{}, items...))
	}
	rows := [][]string{header}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return printTable(w, rows)
}

// printTable aligns cells in columns. Their text cannot steer a terminal.
func printTable(w io.Writer, rows [][]string) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(cell)
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for line := range strings.Lines(text.String()) {
		if _, err := fmt.Fprintln(w, strings.TrimRight(line, " \n")); err != nil {
			return err
		}
	}
	return nil
}

// printable escapes whatever in text could move a terminal's cursor or reorder its line.
func printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return safe.String()
}

// printableLines is printable for text that may have several lines.
func printableLines(text string) string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "  "))
	}
	return strings.Join(lines, "\n")
}

// relativeTime writes a moment as "5m ago" or "in 6d", and the zero time as nothing.
func relativeTime(moment time.Time) string {
	if moment.IsZero() {
		return ""
	}
	const day = 24 * time.Hour
	distance := time.Since(moment)
	var span string
	switch length := distance.Abs(); {
	case length < time.Minute:
		span = fmt.Sprintf("%ds", length/time.Second)
	case length < time.Hour:
		span = fmt.Sprintf("%dm", length.Round(time.Minute)/time.Minute)
	case length < 2*day:
		span = fmt.Sprintf("%dh", length.Round(time.Hour)/time.Hour)
	default:
		span = fmt.Sprintf("%dd", length.Round(day)/day)
	}
	if distance < 0 {
		return "in " + span
	}
	return span + " ago"
}
