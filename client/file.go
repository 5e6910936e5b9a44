package client

import (
	"context"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"github.com/airlock-run/airlock/api"
)

// ReadFile streams a file of a session. Paths are absolute, or relative to the
// workspace. A read that is cut short ends with an error, never with io.EOF.
func (c *Client) ReadFile(ctx context.Context, session, path string) (io.ReadCloser, error) {
	response, err := c.open(ctx, request{method: http.MethodGet, path: sessionPath(session, "files"), query: url.Values{"path": {path}}})
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// WriteFile replaces a file whole, or not at all, and makes its parents. A mode
// of 0 keeps the file's permissions, or gives a new file 0644.
func (c *Client) WriteFile(ctx context.Context, session, path string, mode fs.FileMode, content io.Reader) error {
	query := url.Values{"path": {path}, "mode": {strconv.FormatUint(uint64(mode.Perm()), 8)}}
	return c.send(ctx, request{method: http.MethodPut, path: sessionPath(session, "files"), query: query, body: content})
}

// Stat describes a file, or a symbolic link itself.
func (c *Client) Stat(ctx context.Context, session, path string) (api.FileInfo, error) {
	return c.call[api.FileInfo](ctx, request{method: http.MethodGet, path: sessionPath(session, "files", "stat"), query: url.Values{"path": {path}}})
}

// ListFiles describes the entries of a directory.
func (c *Client) ListFiles(ctx context.Context, session, path string) ([]api.FileInfo, error) {
	return c.call[[]api.FileInfo](ctx, request{method: http.MethodGet, path: sessionPath(session, "files", "list"), query: url.Values{"path": {path}}})
}

// RemoveFile removes a file or an empty directory, or with recursive a directory and all that it holds.
func (c *Client) RemoveFile(ctx context.Context, session, path string, recursive bool) error {
	query := url.Values{"path": {path}, "recursive": {strconv.FormatBool(recursive)}}
	return c.send(ctx, request{method: http.MethodDelete, path: sessionPath(session, "files"), query: query})
}
