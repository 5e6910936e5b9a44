package server

import "github.com/airlock-run/airlock/api"

func (s *Server) imageRoutes() {
	s.handleJSON(route{id: "list-images", pattern: "GET /v1/images", summary: "List the unpacked images", access: admins},
		func(*call, *none) ([]api.Image, error) { return s.service.Images.List(), nil })
	s.handle(route{id: "pull-image", pattern: "POST /v1/images", summary: "Fetch an image, or follow its tag", access: admins, gives: []media{linesOf[api.PullProgress]()}},
		func(c *call, in *body[api.PullRequest]) error {
			id, err := s.service.PullImage(c.ctx, c.caller, in.Body.Image, func(status string) {
				_ = c.sendLine(api.PullProgress{Status: status}) // a broken connection ends c.ctx
			})
			switch {
			case err != nil && c.answered:
				err = c.explain(err)
				_ = c.sendLine(api.PullProgress{Error: api.ErrorOf(err)})
				return toldError{err}
			case err != nil:
				return err
			}
			c.entry.Detail = in.Body.Image
			return c.sendLine(api.PullProgress{ID: id})
		})
	s.handle(route{id: "remove-image", pattern: "DELETE /v1/images", summary: "Remove an image that no session needs", access: admins},
		func(c *call, in *struct {
			Image string `query:"image" doc:"A reference, an id, or 12 or more digits of one."`
		}) error {
			err := s.service.Images.Remove(in.Image)
			if err == nil {
				c.entry.Detail = in.Image
			}
			return err
		})
}
