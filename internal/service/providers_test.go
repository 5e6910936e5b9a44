package service

import (
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestServeNeedsADefaultImageThatItAllows(t *testing.T) {
	check := func(text string) error {
		settings := config.Default(true)
		testenv.Check(t, config.DecodeTOML("config.toml", []byte(text), &settings))
		return CheckSettings(settings)
	}
	for _, text := range []string{
		"",
		"images = ['python:3.*']\ndefault_image = 'python:3.13'",
		"images = ['python:3.*']\nprofiles.default.image = 'python:3.13'",
		"providers = ['docker']\ndefault_provider = 'docker'\nimages = ['debian:*']",
	} {
		testenv.Check(t, check(text))
	}
	for name := range new(Service).builders() {
		text := strings.ReplaceAll("providers = ['P']\ndefault_provider = 'P'\nimages = ['python:3.*']", "P", name)
		if err := check(text); defaultImages[name] == "" || err == nil || !strings.Contains(fault.Describe(err), "set default_image") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
