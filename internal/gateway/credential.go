package gateway

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/redact"
)

type credential struct {
	api.Credential
	scope       netrule.Rule
	placeholder string
}

// placeholder is the same in every session, so that a file which holds it still works from a cache or in a fork.
func placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return "airlock-placeholder-" + hex.EncodeToString(sum[:12])
}

func (r *rules) credentialsFor(host string, port uint16) (found []credential) {
	for _, c := range r.credentials {
		if c.scope.Matches(host, port) {
			found = append(found, c)
		}
	}
	return found
}

// carriesCredential reports whether a header is one that servers take credentials from.
// They may store or publish any other, such as User-Agent.
func carriesCredential(header string) bool {
	header = strings.ToLower(header)
	return header != "idempotency-key" && !strings.Contains(header, "-meta-") &&
		slices.ContainsFunc([]string{"auth", "key", "token", "secret"}, func(word string) bool { return strings.Contains(header, word) })
}

// authorize puts the real values in place of their placeholders.
func (x *exchange) authorize(header http.Header, credentials []credential) *refusal {
	for _, c := range credentials {
		used := false
		for name, values := range header {
			for i := range values {
				if replaced := c.substitute(values[i]); replaced != values[i] && carriesCredential(name) {
					values[i], used = replaced, true
				}
			}
		}
		local := x.way.addr.IsValid() && !netrule.IsPublic(x.way.addr)
		switch {
		case !used:
		case c.Value == "":
			return &refusal{verdict: api.Unreachable, reason: "the server has restarted and no longer holds " + c.Name + "; supply it with `airlock egress SESSION --credential " + c.Name + "`"}
		case !x.secure && !local:
			return deny("", "%s would cross the internet unencrypted; use https", c.Name)
		}
	}
	return nil
}

func (c credential) substitute(value string) string {
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		if pair, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil && bytes.Contains(pair, []byte(c.placeholder)) {
			return scheme + " " + base64.StdEncoding.EncodeToString(bytes.ReplaceAll(pair, []byte(c.placeholder), []byte(c.Value)))
		}
	}
	return strings.ReplaceAll(value, c.placeholder, c.Value)
}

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
		body.in, err = gzip.NewReader(body.raw)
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
