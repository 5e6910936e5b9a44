// Package patch writes changes to files in git's patch format, and merges text three ways.
// Its time is close to linear in the size of its input, whatever that holds.
package patch

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/airlock-run/airlock/internal/tree"
)

// MaxText is the size of the largest file that is compared or merged by lines.
// A larger one counts as binary, and is streamed.
const MaxText = 16 << 20

// Opener returns the content of a regular file. It may be asked for one entry more than once.
type Opener func(tree.Entry) (io.ReadCloser, error)

// Stat is the size of one file's change.
type Stat struct {
	Added, Deleted int // lines
	Binary         bool
}

// Write writes the patch that turns before into after; nil stands for no file. It writes nothing
// for what git cannot express: directories, pipes, and permissions other than the executable bit.
func Write(w io.Writer, before, after *tree.Entry, open Opener) error {
	out := bufio.NewWriter(w)
	err := eachStep(before, after, open, func(from, to version) error { return writeStep(out, from, to) })
	if err != nil {
		return err
	}
	return out.Flush()
}

// Count measures the patch that Write would write.
func Count(before, after *tree.Entry, open Opener) (Stat, error) {
	var stat Stat
	err := eachStep(before, after, open, func(from, to version) error {
		if from.binary || to.binary {
			stat.Binary = true
			return nil
		}
		for _, e := range compare(splitLines(from.text), splitLines(to.text)) {
			stat.Deleted += e.End - e.Start
			stat.Added += e.ReplEnd - e.ReplStart
		}
		return nil
	})
	return stat, err
}

// IsText reports whether content can be compared and merged by lines.
func IsText(content []byte) bool {
	return len(content) <= MaxText && bytes.IndexByte(content, 0) < 0
}

// The modes that git knows.
const (
	modeAbsent     = ""
	modeFile       = "100644"
	modeExecutable = "100755"
	modeSymlink    = "120000"
)

func gitMode(e *tree.Entry) string {
	switch {
	case e == nil:
		return modeAbsent
	case e.Kind == tree.Symlink:
		return modeSymlink
	case e.Kind != tree.File:
		return modeAbsent
	case e.Mode&0o100 != 0:
		return modeExecutable
	default:
		return modeFile
	}
}

// version is one side of a change. An absent file is an empty one with no mode.
type version struct {
	path   string
	mode   string
	size   int64
	binary bool
	text   string // all of the content, unless it is binary
	open   func() (io.ReadCloser, error)
}

func textVersion(path, mode, text string) version {
	open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(text)), nil }
	return version{path: path, mode: mode, size: int64(len(text)), text: text, open: open}
}

func load(path string, e *tree.Entry, open Opener) (version, error) {
	mode := gitMode(e)
	switch mode {
	case modeAbsent:
		return textVersion(path, mode, ""), nil
	case modeSymlink:
		return textVersion(path, mode, e.Target), nil
	}
	v := version{path: path, mode: mode, size: e.Size, binary: true, open: func() (io.ReadCloser, error) { return open(*e) }}
	if e.Size > MaxText {
		return v, nil
	}
	var content bytes.Buffer
	if err := v.copyTo(&content); err != nil || !IsText(content.Bytes()) {
		return v, err
	}
	return textVersion(path, mode, content.String()), nil
}

func (v version) copyTo(w io.Writer) error {
	if v.size == 0 {
		return nil
	}
	r, err := v.open()
	if err == nil {
		defer r.Close()
		_, err = io.CopyN(w, r, v.size)
	}
	if err != nil {
		return fmt.Errorf("copy %s: %w", Quote(v.path), err)
	}
	return nil
}

// eachStep visits a change as git states it: a file that becomes a link, or the reverse, takes two steps.
func eachStep(before, after *tree.Entry, open Opener, visit func(from, to version) error) error {
	fromMode, toMode := gitMode(before), gitMode(after)
	var path string
	switch {
	case toMode != modeAbsent:
		path = after.Path
	case fromMode != modeAbsent:
		path = before.Path
	default:
		return nil
	}
	if fromMode != modeAbsent && toMode != modeAbsent {
		if before.Kind != after.Kind {
			if err := eachStep(before, nil, open, visit); err != nil {
				return err
			}
			return eachStep(nil, after, open, visit)
		}
		if before.Hash == after.Hash && before.Target == after.Target {
			return visit(textVersion(path, fromMode, ""), textVersion(path, toMode, ""))
		}
	}
	from, err := load(path, before, open)
	if err != nil {
		return err
	}
	to, err := load(path, after, open)
	if err != nil {
		return err
	}
	return visit(from, to)
}
