//go:build !linux

package service

import (
	"context"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image"
	"github.com/airlock-run/airlock/internal/provider"
)

func imageIDs() image.IDRange { return image.IDRange{} }

func (s *Service) buildNative(context.Context) (provider.Provider, error) {
	return nil, fault.New(fault.Unsupported, "the provider native needs Linux").
		Fix("use --provider docker with an --image, or a Linux server with `airlock remote add`")
}
