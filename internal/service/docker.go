package service

import (
	"cmp"
	"context"
	"path/filepath"

	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/docker"
)

func (s *Service) buildDocker(context.Context) (provider.Provider, error) {
	guest, err := guestPath()
	if err != nil {
		return nil, err
	}
	settings := s.Config.Docker
	return docker.New(docker.Options{
		Installation: s.Store.Installation,
		Dir:          filepath.Join(s.home.State, "docker"),
		Guest:        cmp.Or(settings.Guest, guest),
		Private:      []string{s.home.State, s.home.Config, s.home.Cache},
		Host:         settings.Host,
		Runtime:      settings.Runtime,
		Volumes:      settings.Volumes,
	})
}
