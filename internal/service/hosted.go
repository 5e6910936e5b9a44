package service

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/daytona"
	"github.com/airlock-run/airlock/internal/provider/e2b"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

// leaseMargin lets the guest, which knows the grace period too, be the first to stop.
const leaseMargin = 2 * time.Minute

// daytonaV0 is Daytona's own older API. Its SDK sends one key to both.
const daytonaV0 = "https://app.daytona.io/api"

// The URLs follow the SDKs' variables, so that a key goes only where its owner's other programs send it.
func (s *Service) buildE2B(context.Context) (provider.Provider, error) {
	settings := s.Config.Hosted.E2B
	return s.buildHosted("e2b", settings.Key, func(key string) (hosted.Service, error) {
		return e2b.New(e2b.Options{
			Key: key, APIURL: cmp.Or(settings.APIURL, os.Getenv("E2B_API_URL")), SandboxURL: cmp.Or(settings.SandboxURL, os.Getenv("E2B_SANDBOX_URL")),
		})
	})
}

func (s *Service) buildDaytona(context.Context) (provider.Provider, error) {
	settings := s.Config.Hosted.Daytona
	address := cmp.Or(settings.APIURL, os.Getenv("DAYTONA_V2_API_URL"))
	if older := strings.TrimRight(os.Getenv("DAYTONA_API_URL"), "/"); address == "" && older != "" && older != daytonaV0 {
		return nil, fault.New(fault.Unsupported, "DAYTONA_API_URL names a server of Daytona's v0 API, whose key must not go to Daytona's own v2 API").
			Fix("unset it and run `airlock stop`, or set hosted.daytona.api_url to an endpoint of the v2 API")
	}
	return s.buildHosted("daytona", settings.Key, func(key string) (hosted.Service, error) {
		return daytona.New(daytona.Options{Key: key, APIURL: address, Region: settings.Region})
	})
}

func (s *Service) buildHosted(name string, source config.Source, open func(key string) (hosted.Service, error)) (provider.Provider, error) {
	key, err := source.Read()
	if err != nil {
		return nil, fault.New(fault.KindOf(err), "the provider %s has no API key: %w", name, err).
			Fix("export %s_API_KEY and run `airlock stop`, so that a new server has it, or set hosted.%s.key to file:PATH", strings.ToUpper(name), name)
	}
	service, err := open(strings.TrimSpace(key))
	if err != nil {
		return nil, err
	}
	guest, err := guestPath()
	if err != nil {
		return nil, err
	}
	return hosted.New(service, hosted.Options{
		Installation: s.Store.Installation,
		Dir:          filepath.Join(s.home.State, name),
		Guest:        cmp.Or(s.Config.Hosted.Guest, guest),
		Lease:        s.Config.Pool.Grace.Std() + leaseMargin,
	})
}
