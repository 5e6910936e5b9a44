package e2bapi

import (
	"cmp"
	"compress/gzip"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const (
	maxMetadata = 4 << 10
	maxBatch    = 100_000
	copyBuffer  = 256 << 10
)

func download(c *call) error {
	query := c.request.URL.Query()
	user, err := c.account(query.Get("username"))
	if err != nil {
		return err
	}
	name := user.resolve(query.Get("path"))
	c.entry.Detail = name
	content := &seekableFile{open: func(offset int64) (*link.File, error) { return user.files.ReadFile(c.ctx, name, offset, 0) }}
	if content.file, err = content.open(0); err != nil {
		return err
	}
	defer content.Close()
	content.size = content.file.Length

	header := c.writer.Header()
	header.Set("Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream"))
	header.Set("Content-Disposition", mime.FormatMediaType("inline", map[string]string{"filename": path.Base(name)}))
	// A browser must not run a sandbox's file as a page of this server's.
	header.Set("Content-Security-Policy", "sandbox")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "private, no-store")
	if strings.Contains(c.request.Header.Get("Range"), ",") { // ServeContent would read those in a goroutine that outlives it
		c.request.Header.Del("Range")
	}
	c.answered = true
	http.ServeContent(wideWriter{c.writer, content.size}, c.request, "", content.file.Info.Modified, content)
	return content.err
}

// wideWriter has ServeContent copy in large pieces.
type wideWriter struct {
	http.ResponseWriter
	size int64
}

func (w wideWriter) ReadFrom(r io.Reader) (int64, error) {
	return io.CopyBuffer(struct{ io.Writer }{w.ResponseWriter}, r, make([]byte, min(w.size+1, copyBuffer)))
}

// seekableFile opens a sandbox's file again if it is read from another place.
type seekableFile struct {
	open             func(offset int64) (*link.File, error)
	file             *link.File
	size, at, wanted int64
	err              error
}

func (f *seekableFile) Seek(offset int64, whence int) (int64, error) {
	f.wanted = offset + [...]int64{io.SeekStart: 0, io.SeekCurrent: f.wanted, io.SeekEnd: f.size}[whence]
	return f.wanted, nil
}

func (f *seekableFile) Read(p []byte) (n int, _ error) {
	if f.wanted != f.at {
		var file *link.File
		if file, f.err = f.open(f.wanted); f.err != nil {
			return 0, f.err
		}
		_ = f.Close()
		f.file = file
	}
	n, f.err = f.file.Read(p)
	f.wanted += int64(n)
	f.at = f.wanted
	return n, f.err
}

func (f *seekableFile) Close() error { return f.file.Close() }

type written struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Path     string            `json:"path"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

// batch is the files of one upload.
type batch struct {
	*call
	user            account
	metadata, attrs map[string]string
	written         []written
	seen            map[string]bool
}

func upload(c *call) (err error) {
	query := c.request.URL.Query()
	b := &batch{call: c, seen: map[string]bool{}}
	if b.user, err = c.account(query.Get("username")); err != nil {
		return err
	}
	if err := b.readMetadata(); err != nil {
		return err
	}
	body := io.Reader(c.request.Body)
	switch encoding := strings.ToLower(c.request.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return malformedUpload(err)
		}
	default:
		return fault.New(fault.Invalid, "the content encoding %.40q is not supported", encoding).Fix("use gzip or none")
	}
	switch mediaType, parameters, _ := mime.ParseMediaType(c.request.Header.Get("Content-Type")); mediaType {
	case "multipart/form-data":
		err = b.putParts(multipart.NewReader(body, parameters["boundary"]), query.Get("path"))
	case "application/octet-stream":
		err = b.put(query.Get("path"), body)
	default:
		err = fault.New(fault.Invalid, "the content type must be multipart/form-data or application/octet-stream")
	}
	if fault.Is(err, fault.Exhausted) {
		return statusError{err, http.StatusInsufficientStorage}
	} else if err != nil {
		return err
	}
	return c.reply(http.StatusOK, b.written)
}

func malformedUpload(err error) error {
	return fault.New(fault.Invalid, "the upload is malformed or cut short: %.200s", err.Error())
}

func (b *batch) readMetadata() error {
	b.metadata, b.attrs = map[string]string{}, map[string]string{}
	size := 0
	for header, values := range b.request.Header {
		if key, ok := strings.CutPrefix(strings.ToLower(header), "x-metadata-"); ok {
			b.metadata[key], b.attrs[metadataPrefix+key] = values[0], values[0]
			size += len(key) + len(values[0])
		}
	}
	if size > maxMetadata {
		return fault.New(fault.Invalid, "a file's metadata is over the limit of %d bytes", maxMetadata)
	}
	return nil
}

func (b *batch) putParts(parts *multipart.Reader, only string) error {
	for {
		part, err := parts.NextPart()
		switch {
		case err == io.EOF && len(b.written) == 0:
			return fault.New(fault.Invalid, "the upload has no part named file")
		case err == io.EOF:
			return nil
		case err != nil:
			return malformedUpload(err)
		}
		if err := b.putPart(part, only); err != nil {
			return err
		}
	}
}

// putPart reads the header itself, since Part.FileName would keep only the last element of the path.
func (b *batch) putPart(part *multipart.Part, only string) error {
	disposition := part.Header.Get("Content-Disposition")
	// In the web's forms a backslash is no escape. The Python SDK's follow MIME, where it is.
	if strings.HasPrefix(b.request.UserAgent(), "e2b-js-sdk/") || b.request.Header.Get("Sec-Fetch-Mode") != "" {
		disposition = strings.ReplaceAll(disposition, `\`, `\\`)
	}
	_, parameters, err := mime.ParseMediaType(disposition)
	if err != nil {
		return malformedUpload(err)
	}
	if parameters["name"] != "file" {
		return nil
	}
	return b.put(cmp.Or(only, parameters["filename"]), part)
}

func (b *batch) put(name string, content io.Reader) error {
	if name == "" {
		return fault.New(fault.Invalid, "a file to upload has no path")
	}
	name = b.user.resolve(name)
	switch b.entry.Detail = name; {
	case b.seen[name]:
		return fault.New(fault.Invalid, "the upload has %.1024s twice", name)
	case len(b.seen) == maxBatch:
		return fault.New(fault.TooLarge, "the upload is over the limit of %d files", maxBatch).Fix("send it in parts")
	}
	b.seen[name] = true
	b.written = append(b.written, written{Name: path.Base(name), Type: "file", Path: name, Metadata: b.metadata})
	return b.makeFor(b.user, name, func() error {
		return b.user.files.Put(b.ctx, wire.NewFile{Path: name, Attrs: b.attrs}, uploadedContent{content})
	})
}

// uploadedContent blames its errors on the caller, and gathers small reads into large ones.
type uploadedContent struct{ io.Reader }

func (u uploadedContent) Read(p []byte) (filled int, err error) {
	for filled < len(p) && err == nil {
		var n int
		n, err = u.Reader.Read(p[filled:])
		filled += n
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, malformedUpload(err)
	}
	return filled, err
}
