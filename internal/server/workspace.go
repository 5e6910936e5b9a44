package server

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"io"
	"net/http"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/session"
	"github.com/airlock-run/airlock/internal/tree"
)

const (
	patchType = "text/x-diff"
	tarType   = "application/x-tar"
)

type uploadInput struct {
	Base    string `query:"base" maxLength:"64" doc:"The tree that the upload is a delta against."`
	Project string `query:"project" maxLength:"4096" doc:"The latest tree of each project is kept for a week, as the next base."`
}

// ChosenChanges is part of the input of the routes about changes.
type ChosenChanges struct {
	Paths []string `query:"path,explode" doc:"Only these paths and what is below them."`
	Tree  string   `query:"tree" maxLength:"64" doc:"The state that a recent list of changes named, in place of the present one."`
}

func (in *ChosenChanges) changes(c *call) (session.Changes, error) {
	if in.Tree != "" {
		return c.session.ChangesAt(in.Tree, in.Paths)
	}
	return c.session.Changes(c.ctx, in.Paths)
}

type changesInput struct {
	ChosenChanges
	Stat bool `query:"stat" doc:"Count the lines."`
}

type getArchiveInput struct {
	AtPath
	Globs []string `query:"glob,explode" maxItems:"1000" doc:"Only what these match below the directory."`
}

type checkpointInput struct {
	Name string `path:"checkpoint"`
}

func (s *Server) workspaceRoutes() {
	const one = "/v1/sessions/{session}"
	s.handleJSON(route{id: "upload-tree", pattern: "POST /v1/trees", summary: "Store a tree of files, in the format of docs/storage.md", takes: bytesType},
		func(c *call, in *uploadInput) (api.TreeReceipt, error) {
			return s.service.Sessions.ReceiveTree(c.ctx, c.caller, c.request.Body, in.Base, in.Project)
		})

	s.handleJSON(route{id: "list-changes", pattern: "GET " + one + "/changes", summary: "List the changes that are not yet applied"}, listChanges)
	s.handle(route{id: "read-patch", pattern: "GET " + one + "/patch", summary: "Read those changes as a patch for git apply", audit: auditAlways, gives: []media{{name: patchType}}}, sendPatch)
	s.handle(route{id: "read-contents", pattern: "POST " + one + "/contents", summary: "Read files by hash, each after its size in eight big-endian bytes", gives: []media{{name: bytesType}}}, sendContents)
	s.handle(route{id: "mark-applied", pattern: "POST " + one + "/applied", summary: "Record that changes were applied"},
		func(c *call, in *body[api.AppliedRequest]) error {
			paths := in.Body.Paths
			for _, raw := range in.Body.RawPaths {
				paths = append(paths, string(raw))
			}
			return c.session.MarkApplied(c.ctx, in.Body.Tree, paths, in.Body.Amend)
		})
	s.handle(route{id: "unmark-applied", pattern: "DELETE " + one + "/applied", summary: "Take back the latest record of applied changes"},
		func(c *call, _ *none) error { return c.session.UnmarkApplied(c.ctx) })

	s.handle(route{id: "get-archive", pattern: "GET " + one + "/archive", summary: "Read a directory's contents, or one file, as a tar archive", audit: auditAlways, gives: []media{{name: tarType}}},
		func(c *call, in *getArchiveInput) error {
			return c.atPath(in.Path, func(guest *link.Guest) error {
				archive, err := guest.GetArchive(c.ctx, in.Path, in.Globs)
				if err != nil {
					return err
				}
				defer archive.Close()
				_, err = io.Copy(c.stream(tarType), archive)
				return err
			})
		})
	s.handle(route{id: "put-archive", pattern: "PUT " + one + "/archive", summary: "Unpack a tar archive in a directory, whole or not at all", takes: tarType},
		func(c *call, in *AtPath) error {
			return c.atPath(in.Path, func(guest *link.Guest) error { return guest.PutArchive(c.ctx, in.Path, c.request.Body) })
		})

	s.handleJSON(route{id: "create-checkpoint", pattern: "POST " + one + "/checkpoints", summary: "Save the workspace and the home", status: http.StatusCreated},
		func(c *call, in *body[api.CheckpointRequest]) (api.Checkpoint, error) {
			return c.session.Checkpoint(c.ctx, in.Body.Name)
		})
	s.handleJSON(route{id: "list-checkpoints", pattern: "GET " + one + "/checkpoints", summary: "List checkpoints, oldest first"},
		func(c *call, _ *none) ([]api.Checkpoint, error) { return orEmpty(c.session.Checkpoints()), nil })
	s.handle(route{id: "remove-checkpoint", pattern: "DELETE " + one + "/checkpoints/{checkpoint}", summary: "Delete a checkpoint"},
		func(c *call, in *checkpointInput) error { return c.session.RemoveCheckpoint(c.ctx, in.Name) })
	s.handleJSON(route{id: "roll-back", pattern: "POST " + one + "/rollback", summary: "End all processes and return the files to a checkpoint; the answer is one that undoes it"},
		func(c *call, in *body[api.CheckpointRequest]) (api.Checkpoint, error) {
			return c.session.Rollback(c.ctx, in.Body.Name)
		})
	s.handle(route{
		id: "fork-session", pattern: "POST " + one + "/fork", summary: "Make a session with the same plan and a copy of the files",
		status: http.StatusCreated, gives: []media{jsonOf[api.Session](), linesOf[api.Progress]()},
	}, func(c *call, in *body[api.ForkRequest]) error {
		return c.sendCreation(func(progress func(api.Progress)) (*session.Session, error) {
			return c.session.Fork(c.ctx, in.Body, session.CreateOptions{Progress: progress})
		})
	})
}

func listChanges(c *call, in *changesInput) (api.Changes, error) {
	changes, err := in.changes(c)
	if err != nil {
		return api.Changes{}, err
	}
	list := make([]api.Change, len(changes.List))
	for i, change := range changes.List {
		if list[i] = change.API(); in.Stat {
			stat, err := patch.Count(change.Old, change.New, changes.Library.OpenEntry)
			if err = cmp.Or(err, c.ctx.Err()); err != nil {
				return api.Changes{}, err
			}
			list[i].Added, list[i].Deleted, list[i].Binary = stat.Added, stat.Deleted, stat.Binary
		}
	}
	return api.Changes{Tree: changes.Tree, Changes: list, SetupChanged: changes.SetupChanged, SetupMade: changes.SetupMade, LeftOut: changes.LeftOut}, nil
}

func sendPatch(c *call, in *ChosenChanges) error {
	changes, err := in.changes(c)
	if err != nil {
		return err
	}
	out := c.stream(patchType)
	for _, change := range changes.List {
		if err := patch.Write(out, change.Old, change.New, changes.Library.OpenEntry); err != nil {
			return err
		}
	}
	return nil
}

func sendContents(c *call, in *body[api.ContentRequest]) error {
	lib, err := c.session.Library()
	if err != nil {
		return err
	}
	contents := make([]*io.SectionReader, len(in.Body.Hashes))
	for i, text := range in.Body.Hashes {
		hash, err := tree.ParseHash(text)
		if err == nil {
			contents[i], err = lib.Open(hash)
		}
		if err != nil {
			return err
		}
	}
	out := bufio.NewWriterSize(struct{ io.Writer }{c.stream(bytesType)}, tree.StreamBuffer)
	for _, content := range contents {
		_, _ = out.Write(binary.BigEndian.AppendUint64(nil, uint64(content.Size()))) // an error stays in out
		if _, err := out.ReadFrom(content); err != nil {
			return err
		}
	}
	return out.Flush()
}
