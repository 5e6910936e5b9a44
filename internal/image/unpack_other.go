//go:build !linux

package image

import (
	"errors"
	"io"
)

func unpack(io.Reader, string, IDRange, func(int64) error) error { return errors.ErrUnsupported }

func syncFilesystem(string) error { return errors.ErrUnsupported }
