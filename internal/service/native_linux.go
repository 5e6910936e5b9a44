package service

import (
	"context"
	"path/filepath"

	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/native"
)

func imageIDs() image.IDRange { return native.ImageIDs() }

func (s *Service) buildNative(context.Context) (provider.Provider, error) {
	guest, err := guestPath()
	if err != nil {
		return nil, err
	}
	return native.New(native.Options{
		Dir:          filepath.Join(s.home.State, "native"),
		Installation: s.Store.Installation,
		Images:       s.Images,
		Guest:        guest,
		Spare:        s.Config.Pool.Spare,
		Cgroup:       s.Config.Native.Cgroup,
		Private:      []string{s.home.State, s.home.Config, s.home.Cache},
	})
}
