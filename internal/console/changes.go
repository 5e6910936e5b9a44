package console

import (
	"cmp"
	"io"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/tree"
)

// However large a diff is, a page compares and holds only so much of it. Each file also has pages of its own.
const (
	filesPerPage = 50
	linesPerPage = 2000
	linesPerFile = 300     // on a page of many files
	bytesPerPage = 4 << 20 // that are compared
	maxLineBytes = 1000
)

type changesView struct {
	Tree         string
	Total        int // files
	Files        []fileDiff
	Single       bool // the pages are of one file's lines
	Pager        pager
	SetupChanged []string
}

type fileDiff struct {
	Path           string
	Status         string
	Notes          []string
	Added, Deleted int
	Lines          []diffLine
	Hidden         int  // lines that are not on this page
	Unread         bool // too large to compare beside the others
}

// diffLine is a line of a hunk, or with the Kind "hunk" its head. A number is 0 on the side that lacks the line.
type diffLine struct {
	Kind     string
	Old, New int
	Text     string
}

// changesPage is drawn once for each visit, as it has the workspace read.
func changesPage(c *call) (page, error) {
	p, err := c.sessionPage("changes")
	if err != nil || p.Session.Creating() || p.Session.State == api.StateSetupFailed {
		p.Changes = new(changesView)
		return p, err
	}
	p.Changes, err = c.readChanges()
	return p, err
}

// changes returns the state that the address names, or else the present one.
func (c *call) changes() (session.Changes, error) {
	if id := c.param("tree"); id != "" {
		return c.session.ChangesAt(id, nil)
	}
	return c.session.Changes(c.ctx, nil)
}

func (c *call) readChanges() (*changesView, error) {
	changes, err := c.changes()
	if err != nil {
		return nil, err
	}
	files := slices.DeleteFunc(changes.List, func(change tree.Change) bool { return !inPatch(change.Old) && !inPatch(change.New) })
	view := &changesView{Tree: changes.Tree, Total: len(files), SetupChanged: changes.SetupChanged[:min(len(changes.SetupChanged), filesPerPage)]}
	if path := c.param("file"); path != "" {
		i := slices.IndexFunc(files, func(change tree.Change) bool { return change.Path == path })
		if i < 0 {
			return nil, fault.New(fault.NotFound, "%.200q is not among the changes", path)
		}
		file, hunks, err := compare(files[i], changes.Library.OpenEntry)
		var start, end int
		view.Pager, start, end = paginate(file.Hidden, linesPerPage, c.param("page"))
		file.Lines, file.Hidden = numbered(hunks, start, end), 0
		view.Files, view.Single = []fileDiff{file}, true
		return view, err
	}

	var start, end int
	view.Pager, start, end = paginate(len(files), filesPerPage, c.param("page"))
	lines, bytes := linesPerPage, int64(bytesPerPage)
	for _, change := range files[start:end] {
		cost := sizeOf(change.Old) + sizeOf(change.New)
		if cost > bytes/2 && !tooLargeForLines(change) {
			view.Files = append(view.Files, fileDiff{Path: change.Path, Status: statusOf(change), Unread: true})
			continue
		}
		file, hunks, err := compare(change, changes.Library.OpenEntry)
		if err != nil {
			return nil, err
		}
		file.Lines = numbered(hunks, 0, min(lines, linesPerFile))
		file.Hidden -= len(file.Lines)
		if lines -= len(file.Lines); !tooLargeForLines(change) {
			bytes -= cost
		}
		view.Files = append(view.Files, file)
	}
	return view, nil
}

func inPatch(e *tree.Entry) bool { return e != nil && (e.Kind == tree.File || e.Kind == tree.Symlink) }

func sizeOf(e *tree.Entry) int64 {
	if e == nil {
		return 0
	}
	return e.Size
}

func tooLargeForLines(change tree.Change) bool {
	return max(sizeOf(change.Old), sizeOf(change.New)) > patch.MaxText
}

func statusOf(change tree.Change) string {
	switch {
	case !inPatch(change.Old):
		return "added"
	case !inPatch(change.New):
		return "deleted"
	}
	return "modified"
}

// compare returns a file's patch, and its description with all its lines counted as hidden.
func compare(change tree.Change, open patch.Opener) (file fileDiff, hunks string, err error) {
	file = fileDiff{Path: change.Path, Status: statusOf(change)}
	binary := "binary, " + size(api.Size(sizeOf(cmp.Or(change.New, change.Old))))
	if tooLargeForLines(change) {
		file.Notes = []string{binary}
		return file, "", nil
	}
	var text strings.Builder
	if err := patch.Write(&text, change.Old, change.New, open); err != nil {
		return file, "", err
	}
	for line := range eachLine(text.String()) {
		switch line.Kind {
		case "head":
			if note := headNotes[line.Text]; note != "" {
				file.Notes = append(file.Notes, note)
			} else if line.Text == "GIT binary patch" {
				file.Notes = append(file.Notes, binary)
			}
			continue
		case "add":
			file.Added++
		case "del":
			file.Deleted++
		}
		file.Hidden++
	}
	if change.New != nil && change.New.Kind == tree.Symlink {
		file.Notes = append(file.Notes, "symbolic link")
	}
	return file, text.String(), nil
}

var headNotes = map[string]string{"new file mode 100755": "executable", "new mode 100755": "now executable", "new mode 100644": "no longer executable"}

// numbered returns the lines of a patch's hunks from start up to end.
func numbered(text string, start, end int) (lines []diffLine) {
	at := 0
	for line := range eachLine(text) {
		if at >= end {
			break
		}
		if line.Kind == "head" {
			continue
		}
		if at++; at > start {
			line.Text = strings.Clone(clip(maxLineBytes, line.Text))
			lines = append(lines, line)
		}
	}
	return lines
}

// eachLine reads what patch.Write wrote.
func eachLine(text string) iter.Seq[diffLine] {
	return func(yield func(diffLine) bool) {
		inHunk, before, after := false, 0, 0
		for whole := range strings.Lines(text) {
			whole = strings.TrimSuffix(whole, "\n")
			line := diffLine{Kind: "head", Text: whole}
			switch {
			case strings.HasPrefix(whole, "@@ "):
				ranges := strings.Fields(whole)
				inHunk, before, after, line.Kind = true, firstOf(ranges[1]), firstOf(ranges[2]), "hunk"
			case !inHunk || strings.HasPrefix(whole, "diff "):
				inHunk = false
			case whole[0] == '\\':
				line = diffLine{Kind: "hunk", Text: whole[2:]}
			case whole[0] == '+':
				line = diffLine{Kind: "add", New: after, Text: whole[1:]}
				after++
			case whole[0] == '-':
				line = diffLine{Kind: "del", Old: before, Text: whole[1:]}
				before++
			default:
				line = diffLine{Kind: "same", Old: before, New: after, Text: whole[1:]}
				before, after = before+1, after+1
			}
			if !yield(line) {
				return
			}
		}
	}
}

// firstOf returns the 12 of "-12,3".
func firstOf(lineRange string) int {
	text, _, _ := strings.Cut(lineRange[1:], ",")
	first, _ := strconv.Atoi(text)
	return first
}

func downloadPatch(c *call) error {
	changes, err := c.changes()
	if err != nil {
		return err
	}
	return c.download(func(w io.Writer) error {
		for _, change := range changes.List {
			if err := patch.Write(w, change.Old, change.New, changes.Library.OpenEntry); err != nil {
				return err
			}
		}
		return nil
	})
}
