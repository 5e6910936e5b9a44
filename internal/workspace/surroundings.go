package workspace

import (
	"context"
	"fmt"

	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

// CaptureSurroundings stores what Capture leaves out of a sandbox's files, in up to
// maxBytes. The server never looks inside, and only gives it back to a guest.
func (v *Volume) CaptureSurroundings(ctx context.Context, guest *link.Guest, wanted wire.Surroundings, maxBytes int64) (id string, _ error) {
	wanted.Volume = []string{v.workdir, v.Home}
	_, archive, err := wire.GetSurroundings.Open(ctx, guest.Conn(), wanted)
	if err == nil {
		defer archive.Abort()
		defer context.AfterFunc(ctx, archive.Abort)()
		id, err = v.lib.keep(archive, maxBytes)
	}
	if err != nil {
		return "", fmt.Errorf("read the files outside the home and the workspace: %w", err)
	}
	return id, nil
}

// RestoreSurroundings follows Restore in a new sandbox.
func (v *Volume) RestoreSurroundings(ctx context.Context, guest *link.Guest, id string, root bool) error {
	file, err := v.lib.keptFile(id)
	if err != nil {
		return err
	}
	archive, err := v.lib.Open(file.Hash)
	if err != nil {
		return err
	}
	return wire.PutSurroundings.Upload(ctx, guest.Conn(), wire.Surroundings{Volume: []string{v.workdir, v.Home}, Root: root}, archive)
}
