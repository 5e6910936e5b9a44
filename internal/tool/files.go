package tool

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/sh"
)

const (
	maxRead = 256 << 20
	maxEdit = 16 << 20
)

// writing keeps calls that arrive together from losing each other's edits.
type writing struct{ sync.Mutex }

func (c *Call) withGuest(ctx context.Context, use func(*link.Guest) error) error {
	s, err := c.gate.Session(ctx)
	if err != nil {
		return err
	}
	lease, err := s.Use(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	if c.Effect == Writes {
		lock := s.Local[writing]()
		lock.Lock()
		defer lock.Unlock()
	}
	return use(lease.Guest)
}

// expandHome reads a leading ~ as a shell does, or a write would make a directory of that name in the user's project.
func expandHome(name string) string { return sh.ExpandHome(name, api.HomeDir) }

func openFile(ctx context.Context, guest *link.Guest, name string, limit api.Size) (*link.File, error) {
	file, err := guest.ReadFile(ctx, expandHome(name), 0, 0)
	if err == nil && file.Length > int64(limit) {
		_ = file.Close()
		return nil, fault.New(fault.TooLarge, "the file is over this tool's limit of %s", limit).Fix("use a command")
	}
	return file, err
}

type readFile struct {
	Path  string `json:"path" minLength:"1" maxLength:"4096" doc:"Absolute, or relative to the workspace."`
	Start int    `json:"start_line,omitempty" minimum:"0" doc:"The first line to return, counting from 1."`
	Lines int    `json:"lines,omitempty" minimum:"0" doc:"How many to return; all by default."`
}

func (r *readFile) run(ctx context.Context, c *Call, out io.Writer) error {
	return c.withGuest(ctx, func(guest *link.Guest) error {
		file, err := openFile(ctx, guest, r.Path, maxRead)
		if err != nil {
			return err
		}
		defer file.Close()
		in := bufio.NewReaderSize(file, 64<<10)
		if start, _ := in.Peek(8000); bytes.IndexByte(start, 0) >= 0 {
			return fault.New(fault.Unsupported, "the file is binary, of %d bytes", file.Length).Fix("look at it with a command")
		}
		first, shown := max(r.Start, 1), false
		for line := 1; r.Lines == 0 || line-first < r.Lines; {
			text, err := in.ReadSlice('\n')
			if line >= first && len(text) > 0 {
				_, _ = out.Write(text)
				shown = true
			}
			switch {
			case err == nil:
				line++
			case errors.Is(err, bufio.ErrBufferFull):
			case !errors.Is(err, io.EOF):
				return err
			case !shown && first > 1:
				return invalid("the file ends before line %d", first)
			default:
				return nil
			}
		}
		return nil
	})
}

type writeFile struct {
	Path    string `json:"path" minLength:"1" maxLength:"4096" doc:"Absolute, or relative to the workspace."`
	Content string `json:"content"`
}

func (w *writeFile) run(ctx context.Context, c *Call, out io.Writer) error {
	return c.withGuest(ctx, func(guest *link.Guest) error {
		err := guest.WriteFile(ctx, expandHome(w.Path), 0, strings.NewReader(w.Content))
		if err == nil {
			fmt.Fprintf(out, "[wrote %d bytes]", len(w.Content))
		}
		return err
	})
}

type editFile struct {
	Path string `json:"path" minLength:"1" maxLength:"4096" doc:"Absolute, or relative to the workspace."`
	Old  string `json:"old_text" minLength:"1" doc:"It must occur exactly once, unless replace_all is set."`
	New  string `json:"new_text"`
	All  bool   `json:"replace_all,omitempty"`
}

func (e *editFile) run(ctx context.Context, c *Call, out io.Writer) error {
	return c.withGuest(ctx, func(guest *link.Guest) error {
		file, err := openFile(ctx, guest, e.Path, maxEdit)
		if err != nil {
			return err
		}
		defer file.Close()
		content, err := io.ReadAll(file)
		if err != nil {
			return err
		}
		edited, count, err := e.apply(string(content))
		if err == nil {
			err = guest.WriteFile(ctx, expandHome(e.Path), 0, strings.NewReader(edited))
		}
		if err == nil {
			fmt.Fprintf(out, "[replacements: %d]", count)
		}
		return err
	})
}

func (e *editFile) apply(text string) (edited string, count int, _ error) {
	from, to := e.Old, e.New
	// Models write LF. A file that has CRLF keeps it.
	if crlf := strings.Count(text, "\r\n"); crlf > 0 && (crlf == strings.Count(text, "\n") || !strings.Contains(text, from)) {
		toCRLF := strings.NewReplacer("\r\n", "\r\n", "\n", "\r\n")
		from, to = toCRLF.Replace(from), toCRLF.Replace(to)
	}
	switch count = strings.Count(text, from); {
	case count == 0:
		return "", 0, fault.New(fault.NotFound, "old_text is not in the file").Fix("read the file, and copy the text with its spacing")
	case count > 1 && !e.All:
		return "", 0, fault.New(fault.Conflict, "old_text is in the file %d times", count).Fix("include more of the text around it, or set replace_all")
	case len(text)+count*(len(to)-len(from)) > maxEdit:
		return "", 0, fault.New(fault.TooLarge, "the file would be over this tool's limit of %s", api.Size(maxEdit)).Fix("use a command")
	}
	return strings.ReplaceAll(text, from, to), count, nil
}

type listFiles struct {
	Path string `json:"path,omitempty" maxLength:"4096" doc:"The workspace by default."`
}

func (l *listFiles) run(ctx context.Context, c *Call, out io.Writer) error {
	return c.withGuest(ctx, func(guest *link.Guest) error {
		entries, err := guest.List(ctx, cmp.Or(expandHome(l.Path), "."))
		for _, entry := range entries {
			switch name := path.Base(entry.Path); entry.Type {
			case api.FileDir:
				fmt.Fprintf(out, "%s/\n", name)
			case api.FileSymlink:
				fmt.Fprintf(out, "%s -> %s\n", name, entry.Target)
			default:
				fmt.Fprintf(out, "%s (%d bytes)\n", name, entry.Size)
			}
		}
		return err
	})
}

type diff struct {
	Path string `json:"path,omitempty" maxLength:"4096" doc:"Only this path and what is below it."`
}

func (d *diff) run(ctx context.Context, c *Call, out io.Writer) error {
	s, err := c.gate.Session(ctx)
	if err != nil {
		return err
	}
	var paths []string
	if below := strings.TrimPrefix(path.Clean(d.Path)+"/", s.Info().Workdir+"/"); below != "" && below != "./" {
		paths = []string{path.Clean(below)}
	}
	changes, err := s.Changes(ctx, paths)
	if err == nil && len(changes.List) == 0 {
		_, err = io.WriteString(out, "[no changes]")
	}
	for i := 0; err == nil && i < len(changes.List); i++ {
		change := changes.List[i]
		var stat patch.Stat
		if stat, err = patch.Count(change.Old, change.New, changes.Library.OpenEntry); stat.Binary {
			fmt.Fprintf(out, "Binary file %s differs\n", patch.Quote(change.Path))
		} else if err == nil {
			err = cmp.Or(patch.Write(out, change.Old, change.New, changes.Library.OpenEntry), context.Cause(ctx))
		}
	}
	return err
}
