package gateway

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/airlock-run/airlock/internal/redact"
)

// maskedHeaders masks every set of headers that is sent, the informational ones too.
type maskedHeaders struct {
	http.ResponseWriter
	masker *redact.Masker
}

func (w maskedHeaders) WriteHeader(status int) {
	maskHeader(w.Header(), w.masker)
	w.ResponseWriter.WriteHeader(status)
}

func (w maskedHeaders) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func maskHeader(header http.Header, masker *redact.Masker) {
	for name, values := range header {
		if masker.Contains(name) || masker.Contains(strings.ToLower(name)) {
			delete(header, name)
		}
		for i := range values {
			values[i] = masker.String(values[i])
		}
	}
}

// MaskResponse masks a response's headers, and its body and trailers as they are read. It
// decompresses the body to do so, and fails if it cannot.
func MaskResponse(response *http.Response, masker *redact.Masker) (err error) {
	maskHeader(response.Header, masker)
	response.Status = masker.String(response.Status)
	if response.Body == http.NoBody {
		return nil
	}
	body := &maskedBody{response: response, masker: masker, raw: response.Body, in: response.Body}
	switch strings.ToLower(strings.Join(response.Header.Values("Content-Encoding"), ",")) {
	case "", "identity":
	case "gzip", "x-gzip":
		if body.in, err = gzip.NewReader(body.raw); errors.Is(err, io.EOF) { // the body is empty
			body.in, err = http.NoBody, nil
		}
	case "deflate":
		body.in, err = zlib.NewReader(body.raw)
	default:
		err = errors.ErrUnsupported
	}
	if err != nil {
		return errors.New("its reply is compressed in a way that hides whether it holds a credential")
	}
	body.out = masker.Writer(&body.masked)
	response.Header.Del("Content-Encoding")
	response.Header.Del("Content-Length")
	response.Body, response.ContentLength = body, -1
	if upgraded, ok := body.raw.(io.Writer); ok {
		response.ContentLength, response.Body = 0, struct {
			io.ReadCloser
			io.Writer
		}{body, upgraded}
	}
	return nil
}

type maskedBody struct {
	response *http.Response
	masker   *redact.Masker
	raw      io.ReadCloser
	in       io.Reader
	out      io.WriteCloser // to masked
	masked   bytes.Buffer
	err      error
}

func (b *maskedBody) Read(p []byte) (int, error) {
	for b.masked.Len() == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.in.Read(p)
		_, _ = b.out.Write(p[:n])
		if errors.Is(b.err, io.EOF) {
			_ = b.out.Close()
			maskHeader(b.response.Trailer, b.masker)
		}
	}
	if b.masked.Len() > 0 {
		return b.masked.Read(p)
	}
	return 0, b.err
}

func (b *maskedBody) Close() error { return b.raw.Close() }
