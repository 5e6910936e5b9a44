package client

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
)

// UploadDir sends a directory, but for what its .gitignore and .airlockignore
// files name, and returns the id for CreateRequest.Tree. Only content that the
// server lacks is sent. skipped names what a tree cannot hold, and why.
func (c *Client) UploadDir(ctx context.Context, dir string) (id string, skipped []string, err error) {
	files, left, err := tree.Scan(ctx, dir, tree.ScanOptions{IgnoreFiles: []string{".gitignore", ".airlockignore"}})
	if err != nil {
		return "", nil, err
	}
	for _, entry := range left {
		skipped = append(skipped, entry.Path+": "+entry.Reason)
	}
	contents, err := tree.NewReader(dir, false)
	if err != nil {
		return "", nil, err
	}
	defer contents.Close()
	id, _, err = c.UploadTree(ctx, Upload{Project: dir, Files: files, Open: func(e tree.Entry) (io.ReadCloser, error) { return contents.Open(e.Path) }})
	return id, skipped, err
}

// Upload is a tree that the caller has scanned itself.
type Upload struct {
	Project   string
	Base      string // a tree that was sent before, if there is one
	BaseFiles tree.Manifest
	Files     tree.Manifest
	Open      tree.Opener
}

// UploadTree sends what differs from the base, or all if the server has dropped
// that. It returns the id and the files as they were sent, which are the next base.
func (c *Client) UploadTree(ctx context.Context, u Upload) (id string, sent tree.Manifest, err error) {
	if u.Base == "" {
		u.BaseFiles = nil
	}
	sent, err = tree.Upload(u.BaseFiles, u.Files, u.Open, func(write func(io.Writer) error) (missing []tree.Hash, err error) {
		body, pipe := io.Pipe()
		written := make(chan error, 1)
		go func() {
			err := write(pipe)
			_ = pipe.CloseWithError(err)
			written <- err
		}()
		receipt, err := c.call[api.TreeReceipt](ctx, request{
			method: http.MethodPost, path: "/v1/trees", query: url.Values{"base": {u.Base}, "project": {u.Project}}, body: body,
		})
		_ = body.Close()
		if writeErr := <-written; !errors.Is(writeErr, io.ErrClosedPipe) {
			err = cmp.Or(writeErr, err)
		}
		id, missing = receipt.Tree, make([]tree.Hash, len(receipt.Missing))
		for i := 0; i < len(missing) && err == nil; i++ {
			missing[i], err = tree.ParseHash(receipt.Missing[i])
		}
		return missing, err
	})
	if u.Base != "" && fault.Is(err, fault.NotFound) {
		u.Base = ""
		return c.UploadTree(ctx, u)
	}
	return id, sent, err
}

// ChangeOptions choose among a session's changes.
type ChangeOptions struct {
	Paths []string // only these, and what is below them
	Tree  string   // the state that a recent Changes named, in place of the present one
	Stat  bool     // count lines; Patch does not use it
}

// Changes lists what the agent phase did to the workspace and is not yet applied.
func (c *Client) Changes(ctx context.Context, session string, options ChangeOptions) (api.Changes, error) {
	query := url.Values{"path": options.Paths, "tree": {options.Tree}, "stat": {strconv.FormatBool(options.Stat)}}
	return c.call[api.Changes](ctx, request{method: http.MethodGet, path: sessionPath(session, "changes"), query: query})
}

// Patch returns the same changes in the form that `git apply` takes.
func (c *Client) Patch(ctx context.Context, session string, options ChangeOptions) (io.ReadCloser, error) {
	return c.download(ctx, request{method: http.MethodGet, path: sessionPath(session, "patch"), query: url.Values{"path": options.Paths, "tree": {options.Tree}}})
}

func (c *Client) download(ctx context.Context, r request) (io.ReadCloser, error) {
	response, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	return response.Body, nil
}

// Contents passes visit the content of each hash of a session's changes, in order.
func (c *Client) Contents(ctx context.Context, session string, hashes []tree.Hash, visit func(tree.Hash, io.Reader) error) error {
	const perRequest = 10_000
	for some := range slices.Chunk(hashes, perRequest) {
		if err := c.contents(ctx, session, some, visit); err != nil {
			return err
		}
	}
	return nil
}

func (c *Client) contents(ctx context.Context, session string, hashes []tree.Hash, visit func(tree.Hash, io.Reader) error) error {
	var wanted api.ContentRequest
	for _, hash := range hashes {
		wanted.Hashes = append(wanted.Hashes, hash.String())
	}
	body, err := c.download(ctx, request{method: http.MethodPost, path: sessionPath(session, "contents"), json: wanted})
	if err != nil {
		return err
	}
	defer body.Close()
	in := bufio.NewReaderSize(body, tree.StreamBuffer)
	for _, hash := range hashes {
		content := &io.LimitedReader{R: in}
		if err := binary.Read(in, binary.BigEndian, &content.N); err != nil {
			return c.broken(ctx, err)
		}
		if err := visit(hash, content); err != nil {
			return err
		}
		if _, err := io.Copy(io.Discard, content); err != nil || content.N > 0 {
			return c.broken(ctx, cmp.Or(err, io.ErrUnexpectedEOF))
		}
	}
	return nil
}

// MarkApplied takes out of a session's changes those of Changes.Tree at or below paths, or all of them.
// With amend, UnmarkApplied takes this call back together with the one before.
func (c *Client) MarkApplied(ctx context.Context, session, tree string, paths []string, amend bool) error {
	applied := api.AppliedRequest{Tree: tree, Amend: amend}
	for _, path := range paths {
		applied.RawPaths = append(applied.RawPaths, []byte(path))
	}
	return c.send(ctx, request{method: http.MethodPost, path: sessionPath(session, "applied"), json: applied})
}

// UnmarkApplied takes back the latest MarkApplied.
func (c *Client) UnmarkApplied(ctx context.Context, session string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: sessionPath(session, "applied")})
}

// PutArchive unpacks a tar archive in a directory, which it makes if need be. A
// bad or broken archive changes nothing.
func (c *Client) PutArchive(ctx context.Context, session, dir string, archive io.Reader) error {
	return c.send(ctx, request{method: http.MethodPut, path: sessionPath(session, "archive"), query: url.Values{"path": {dir}}, body: archive})
}

// GetArchive returns a tar archive of a directory's contents, or of one file under
// its own name. With globs, it holds only what they match below the directory.
func (c *Client) GetArchive(ctx context.Context, session, path string, globs []string) (io.ReadCloser, error) {
	return c.download(ctx, request{method: http.MethodGet, path: sessionPath(session, "archive"), query: url.Values{"path": {path}, "glob": globs}})
}

// Checkpoint saves a session's workspace and home. Without a name, it gets a number.
func (c *Client) Checkpoint(ctx context.Context, session, name string) (api.Checkpoint, error) {
	return c.call[api.Checkpoint](ctx, request{method: http.MethodPost, path: sessionPath(session, "checkpoints"), json: api.CheckpointRequest{Name: name}})
}

// Checkpoints lists a session's checkpoints, oldest first.
func (c *Client) Checkpoints(ctx context.Context, session string) ([]api.Checkpoint, error) {
	return c.call[[]api.Checkpoint](ctx, request{method: http.MethodGet, path: sessionPath(session, "checkpoints")})
}

// RemoveCheckpoint deletes a checkpoint.
func (c *Client) RemoveCheckpoint(ctx context.Context, session, name string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: sessionPath(session, "checkpoints", name)})
}

// Rollback ends a session's processes and returns its files to a checkpoint. It
// returns the checkpoint that holds the files as they were just before.
func (c *Client) Rollback(ctx context.Context, session, name string) (api.Checkpoint, error) {
	return c.call[api.Checkpoint](ctx, request{method: http.MethodPost, path: sessionPath(session, "rollback"), json: api.CheckpointRequest{Name: name}})
}

// Fork makes a session with the plan and a copy of the files of another.
func (c *Client) Fork(ctx context.Context, session string, fork api.ForkRequest) (api.Session, error) {
	return c.call[api.Session](ctx, request{method: http.MethodPost, path: sessionPath(session, "fork"), json: fork})
}
