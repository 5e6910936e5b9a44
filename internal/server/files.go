package server

import (
	"io"
	"strconv"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/guest/link"
)

// AtPath is part of the input of the routes about one file.
type AtPath struct {
	Path string `query:"path" required:"true" maxLength:"4096" doc:"Absolute, or relative to the workspace."`
}

type readFileInput struct {
	AtPath
	Offset int64 `query:"offset" minimum:"0"`
	Length int64 `query:"length" minimum:"0" doc:"By default, all the rest."`
}

type writeFileInput struct {
	AtPath
	Mode string `query:"mode" pattern:"^0?[0-7]{1,3}$" patternDescription:"octal permissions" default:"0" doc:"In octal. 0 keeps the file's, or gives a new one 644."`
}

type removeFileInput struct {
	AtPath
	Recursive bool `query:"recursive" doc:"Remove a directory with all that it holds."`
}

func (s *Server) fileRoutes() {
	const files = "/v1/sessions/{session}/files"
	s.handle(route{id: "read-file", pattern: "GET " + files, summary: "Read a file", audit: auditAlways, gives: []media{{name: bytesType}}},
		func(c *call, in *readFileInput) error {
			return c.atPath(in.Path, func(guest *link.Guest) error {
				file, err := guest.ReadFile(c.ctx, in.Path, in.Offset, in.Length)
				if err != nil {
					return err
				}
				defer file.Close()
				c.writer.Header().Set("Content-Length", strconv.FormatInt(file.Length, 10))
				_, err = io.Copy(c.stream(bytesType), file)
				return err
			})
		})
	s.handle(route{id: "write-file", pattern: "PUT " + files, summary: "Replace a file whole, or not at all, and make its parents", takes: bytesType},
		func(c *call, in *writeFileInput) error {
			mode, _ := strconv.ParseUint(in.Mode, 8, 32) // the pattern has checked it
			return c.atPath(in.Path, func(guest *link.Guest) error { return guest.WriteFile(c.ctx, in.Path, uint32(mode), c.request.Body) })
		})
	s.handle(route{id: "remove-file", pattern: "DELETE " + files, summary: "Remove a file or a directory"},
		func(c *call, in *removeFileInput) error {
			return c.atPath(in.Path, func(guest *link.Guest) error { return guest.Remove(c.ctx, in.Path, in.Recursive) })
		})
	s.handleJSON(route{id: "stat-file", pattern: "GET " + files + "/stat", summary: "Describe a file, or a symbolic link itself"},
		func(c *call, in *AtPath) (info api.FileInfo, err error) {
			err = c.atPath(in.Path, func(guest *link.Guest) error {
				info, err = guest.Stat(c.ctx, in.Path, false)
				return err
			})
			return info, err
		})
	s.handleJSON(route{id: "list-files", pattern: "GET " + files + "/list", summary: "Describe a directory's entries"},
		func(c *call, in *AtPath) (list []api.FileInfo, err error) {
			err = c.atPath(in.Path, func(guest *link.Guest) error {
				list, err = guest.List(c.ctx, in.Path)
				return err
			})
			return orEmpty(list), err
		})
}

// atPath holds the session's sandbox for an operation on a path.
func (c *call) atPath(path string, operate func(*link.Guest) error) error {
	c.entry.Detail = path
	lease, err := c.session.Use(c.ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	return operate(lease.Guest)
}
