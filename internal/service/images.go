package service

import (
	"context"
	"path/filepath"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/plan"
)

// openImages keeps images in the state directory, not the cache,
// because parked sessions need their images.
func (s *Service) openImages() (*image.Store, error) {
	settings := s.Config.ImageStore
	return image.Open(image.Options{
		Dir: filepath.Join(s.home.State, "images"), IDs: imageIDs(),
		PlainHTTP: settings.PlainHTTP, MaxImage: settings.MaxImage, MaxTotal: settings.MaxSize,
		InUse: func() (sessions, caches []string) { return s.Sessions.ImagesInUse() },
	})
}

// PullImage fetches an image that the caller may use, and returns its ID.
func (s *Service) PullImage(ctx context.Context, caller plan.Caller, text string, status func(string)) (string, error) {
	ref, err := imageref.Parse(text)
	if err != nil {
		return "", err
	}
	if ref.Local() && !caller.Operator {
		return "", fault.New(fault.Denied, "image %s is a path on the server", ref).Fix("pull it there, as the server's user")
	}
	if _, err := s.Planner.AllowImage(text); err != nil {
		return "", err
	}
	if s.Planner.AllowProvider(nativeProvider) != nil {
		return "", fault.New(fault.Unsupported, "only the provider %s uses the image store, and this server does not offer it", nativeProvider).
			Fix("fetch the image where the sandboxes run, such as with 'docker pull'")
	}
	pulled, err := s.Images.Pull(ctx, ref, status)
	return pulled.ID, err
}
