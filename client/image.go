package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"github.com/airlock-run/airlock/api"
)

// Images lists the images that the server keeps for the provider native, most
// recently used first. Like every call in this file, it is for admins.
func (c *Client) Images(ctx context.Context) ([]api.Image, error) {
	return c.call[[]api.Image](ctx, request{method: http.MethodGet, path: "/v1/images"})
}

// PullImage fetches an image, or follows its tag if the server has it, and returns
// its ID. status, which may be nil, takes progress lines.
func (c *Client) PullImage(ctx context.Context, image string, status func(string)) (id string, _ error) {
	for step, err := range c.lines[api.PullProgress](ctx, request{method: http.MethodPost, path: "/v1/images", json: api.PullRequest{Image: image}}) {
		switch {
		case err != nil:
			return "", err
		case step.Error != nil:
			return "", step.Error
		case step.ID != "":
			return step.ID, nil
		case status != nil:
			status(step.Status)
		}
	}
	return "", c.broken(ctx, io.ErrUnexpectedEOF)
}

// RemoveImage forgets a name, and deletes its image if it has no other. Given an ID, it deletes the image.
func (c *Client) RemoveImage(ctx context.Context, image string) error {
	return c.send(ctx, request{method: http.MethodDelete, path: "/v1/images", query: url.Values{"image": {image}}})
}
