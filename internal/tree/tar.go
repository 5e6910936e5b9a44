package tree

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"
)

// skippedComment starts a comment in an archive that names what was left out of it.
const (
	skippedComment = "airlock skipped: "
	maxSkipped     = 100
)

// TarOptions choose what Tar packs. The zero value is the whole directory.
type TarOptions struct {
	Paths []string // as in ScanOptions
	Globs Globs    // unless nil, only what matches
}

// Tar writes a directory's contents as a tar archive, following no link below root.
func Tar(ctx context.Context, w io.Writer, root string, options TarOptions) ([]Skipped, error) {
	scan := ScanOptions{Paths: options.Paths, ListOnly: true}
	if options.Globs != nil {
		scan.Skip = func(path string, kind Kind) bool { return kind != Dir && !options.Globs.Match(path) }
	}
	files, skipped, err := Scan(ctx, root, scan)
	if err != nil {
		return nil, err
	}
	if options.Globs != nil {
		files = files.Filter(func(e *Entry) bool { return options.Globs.Match(e.Path) })
	}
	contents, err := NewReader(root, false)
	if err != nil {
		return nil, err
	}
	defer contents.Close()

	buffered := bufio.NewWriterSize(w, StreamBuffer)
	archive := tar.NewWriter(buffered)
	if len(skipped) > 0 {
		list, _ := json.Marshal(skipped[:min(len(skipped), maxSkipped)]) // strings cannot fail
		err = archive.WriteHeader(&tar.Header{Typeflag: tar.TypeXGlobalHeader, PAXRecords: map[string]string{"comment": skippedComment + string(list)}})
	}
	for i := 0; i < len(files) && err == nil; i++ {
		if err = ctx.Err(); err == nil {
			err = writeTarEntry(archive, files[:i], &files[i], contents)
		}
	}
	if err == nil {
		err = archive.Close()
	}
	if err != nil {
		return nil, err
	}
	return skipped, buffered.Flush()
}

func writeTarEntry(archive *tar.Writer, earlier Manifest, e *Entry, contents *Reader) error {
	header := &tar.Header{Name: e.Path, Mode: int64(e.Mode), ModTime: time.Unix(0, e.ModTime).Truncate(time.Second), Linkname: e.Target}
	switch {
	case e.Kind == Dir:
		header.Typeflag, header.Name = tar.TypeDir, e.Path+"/"
	case e.Kind == Symlink:
		header.Typeflag = tar.TypeSymlink
	case e.Kind == FIFO:
		header.Typeflag = tar.TypeFifo
	case e.Link != "" && earlier.leaderOf(e) != nil:
		header.Typeflag, header.Linkname = tar.TypeLink, e.Link
	default:
		content, err := contents.Open(e.Path)
		if err != nil {
			return err
		}
		defer content.Close()
		header.Typeflag, header.Size = tar.TypeReg, e.Size
		if err = archive.WriteHeader(header); err == nil {
			err = copyExactly(archive, content, e.Size)
		}
		if err != nil {
			return fmt.Errorf("pack %s: %w", e.Path, err)
		}
		return nil
	}
	return archive.WriteHeader(header)
}

func skippedIn(header *tar.Header) (skipped []Skipped) {
	if list, ok := strings.CutPrefix(header.PAXRecords["comment"], skippedComment); ok {
		_ = json.Unmarshal([]byte(list), &skipped) // any archive may have any comment
	}
	return skipped
}
