package service

import (
	"os"
	"path/filepath"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/provider/daytona"
	"github.com/airlock-run/airlock/internal/provider/docker"
	"github.com/airlock-run/airlock/internal/provider/e2b"
	"github.com/airlock-run/airlock/internal/provider/kubernetes"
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

// defaultImages repeats each provider's Capabilities, which cannot be had while its engine or service is down.
var defaultImages = map[string]string{
	nativeProvider:     string(imageref.Host),
	"e2b":              e2b.DefaultImage,
	"daytona":          daytona.DefaultImage,
	"docker":           docker.DefaultImage,
	kubernetesProvider: kubernetes.DefaultImage,
}

// checkDefaultImage refuses a shared server on which a session that names nothing could not start.
// The planner has checked the images that the settings name.
func (s *Service) checkDefaultImage() error {
	profile, err := s.Config.Profile(config.DefaultProfile)
	if err != nil || !s.Config.Shared || profile.Image != "" {
		return err
	}
	image := defaultImages[profile.Provider]
	if _, err := s.Planner.AllowImage(image); err != nil {
		return fault.New(fault.Invalid, "the default image of the provider %s, %s, is not on the allowlist of images", profile.Provider, image).
			Fix("add it to images (AIRLOCK_IMAGES), or set default_image (AIRLOCK_DEFAULT_IMAGE) to one that is")
	}
	return nil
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
