package patch

import (
	"bufio"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

const (
	contextLines = 3
	shortID      = 12
)

// writeStep leaves write errors in out, which keeps the first for Flush.
func writeStep(out *bufio.Writer, from, to version) error {
	binary := from.binary || to.binary
	sameContent := !binary && from.text == to.text
	if sameContent && from.mode == to.mode {
		return nil
	}
	fromName, toName := Quote("a/"+from.path), Quote("b/"+to.path)
	lines := []string{"diff --git " + fromName + " " + toName}
	indexMode := ""
	switch {
	case from.mode == modeAbsent:
		lines, fromName = append(lines, "new file mode "+to.mode), "/dev/null"
	case to.mode == modeAbsent:
		lines, toName = append(lines, "deleted file mode "+from.mode), "/dev/null"
	case from.mode != to.mode:
		lines = append(lines, "old mode "+from.mode, "new mode "+to.mode)
	default:
		indexMode = " " + to.mode
	}
	if !sameContent || from.mode == modeAbsent || to.mode == modeAbsent {
		fromID, err := blobID(from)
		if err != nil {
			return err
		}
		toID, err := blobID(to)
		if err != nil {
			return err
		}
		if !binary { // git wants whole ids only for binary files
			fromID, toID = fromID[:shortID], toID[:shortID]
		}
		lines = append(lines, "index "+fromID+".."+toID+indexMode)
	}
	put(out, strings.Join(lines, "\n"), "\n")

	switch {
	case binary:
		return writeBinary(out, from, to)
	case !sameContent:
		put(out, "--- ", endName(fromName), "+++ ", endName(toName))
		writeHunks(out, splitLines(from.text), splitLines(to.text))
	}
	return nil
}

func put(out *bufio.Writer, parts ...string) {
	for _, part := range parts {
		_, _ = out.WriteString(part) // out keeps the error
	}
}

// endName marks the end of a name with spaces in it, which could be taken for a timestamp.
func endName(name string) string {
	if strings.Contains(name, " ") {
		return name + "\t\n"
	}
	return name + "\n"
}

func blobID(v version) (string, error) {
	if v.mode == modeAbsent {
		return strings.Repeat("0", 2*sha1.Size), nil
	}
	sum := sha1.New()
	fmt.Fprintf(sum, "blob %d\x00", v.size)
	err := v.copyTo(sum)
	return hex.EncodeToString(sum.Sum(nil)), err
}

// Quote writes a path as git does: as it is, or in C's quotes if it holds anything but plain ASCII.
func Quote(path string) string {
	const special, letters = "\a\b\t\n\v\f\r\"\\", `abtnvfr"\`
	var quoted strings.Builder
	for _, c := range []byte(path) {
		if i := strings.IndexByte(special, c); i >= 0 {
			quoted.Write([]byte{'\\', letters[i]})
		} else if c < ' ' || c > '~' {
			fmt.Fprintf(&quoted, `\%03o`, c)
		} else {
			quoted.WriteByte(c)
		}
	}
	// Git cannot tell where a bare name with " /" in it ends.
	if quoted.Len() == len(path) && !strings.Contains(path, " /") {
		return path
	}
	return `"` + quoted.String() + `"`
}

func writeHunks(out *bufio.Writer, a, b []string) {
	for edits := compare(a, b); len(edits) > 0; {
		n := 1
		for n < len(edits) && edits[n].Start-edits[n-1].End <= 2*contextLines {
			n++
		}
		writeHunk(out, a, b, edits[:n])
		edits = edits[n:]
	}
}

func writeHunk(out *bufio.Writer, a, b []string, edits []lcs.Diff) {
	first, last := edits[0], edits[len(edits)-1]
	lead, trail := min(contextLines, first.Start), min(contextLines, len(a)-last.End)
	put(out, "@@ -", lineRange(first.Start-lead, last.End+trail), " +", lineRange(first.ReplStart-lead, last.ReplEnd+trail), " @@\n")
	at := first.Start - lead
	for _, e := range edits {
		writeLines(out, " ", a[at:e.Start])
		writeLines(out, "-", a[e.Start:e.End])
		writeLines(out, "+", b[e.ReplStart:e.ReplEnd])
		at = e.End
	}
	writeLines(out, " ", a[at:at+trail])
}

func lineRange(start, end int) string {
	switch end - start {
	case 0:
		return strconv.Itoa(start) + ",0"
	case 1:
		return strconv.Itoa(end)
	default:
		return strconv.Itoa(start+1) + "," + strconv.Itoa(end-start)
	}
}

func writeLines(out *bufio.Writer, sign string, lines []string) {
	for _, line := range lines {
		put(out, sign, line)
		if !strings.HasSuffix(line, "\n") {
			put(out, "\n\\ No newline at end of file\n")
		}
	}
}
