package service

import (
	"os"
	"path/filepath"

	"github.com/airlock-run/airlock/internal/sandbox"
)

const nativeProvider = "native"

// builders names every provider of this build.
func (s *Service) builders() map[string]sandbox.Builder {
	return map[string]sandbox.Builder{
		nativeProvider:     s.buildNative,
		"e2b":              s.buildE2B,
		"daytona":          s.buildDaytona,
		"docker":           s.buildDocker,
		kubernetesProvider: s.buildKubernetes,
	}
}

// guestPath returns where airlock-guest should be: beside this program.
func guestPath() (string, error) {
	self, err := os.Executable()
	// macOS names the link by which the program was started.
	if target, err := filepath.EvalSymlinks(self); err == nil {
		self = target
	}
	return filepath.Join(filepath.Dir(self), "airlock-guest"), err
}
