//go:build unix

package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/daemon"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/native/cgroup"
	"github.com/airlock-run/airlock/internal/server"
	"github.com/airlock-run/airlock/internal/version"
)

// takeOverPatience is how long serve waits for the per-user server to be free to leave.
const takeOverPatience = 10 * time.Second

func runShared(ctx context.Context, home config.Home, settings config.Config, log *slog.Logger) error {
	if settings.Native.Cgroup == "" && slices.Contains(settings.Providers, "native") {
		if err := cgroup.LeaveLoginScope(ctx); err != nil {
			return err
		}
	}
	claim, err := takeOver(ctx, home)
	if err != nil {
		return err
	}
	defer claim.Release()
	return server.Run(ctx, server.Options{Home: home, Config: settings, Log: log, Claim: claim, Ready: func(url string) {
		log.Info("listening on "+url, "version", version.String(), "state", home.State)
		if err := daemon.NotifySystemd(); err != nil {
			log.Warn("systemd was not told that the server is ready", "error", err)
		}
	}})
}

// takeOver claims the home, from the per-user server if that has it.
func takeOver(ctx context.Context, home config.Home) (*daemon.Claim, error) {
	for deadline := time.Now().Add(takeOverPatience); ; time.Sleep(20 * time.Millisecond) {
		claim, err := daemon.ClaimHome(ctx, home, false)
		if !errors.Is(err, daemon.ErrRunning) {
			return claim, err
		}
		running, err := daemon.ReadStamp(home)
		if err != nil || !running.OnDemand || time.Now().After(deadline) {
			return nil, fault.New(fault.Conflict, "another server, with pid %d, is using %s", running.Pid, home.State).
				Fix("end it with `airlock stop`, or set AIRLOCK_HOME to another directory")
		}
		_ = stopServer(ctx, home, api.StopRequest{HandOver: true}) // the next claim shows whether it worked
	}
}

// checkSettings gives the reason why the per-user server would refuse its settings.
func checkSettings(home config.Home) error {
	settings, err := config.Load(home, config.Options{})
	if err != nil {
		return err
	}
	return server.CheckSettings(settings)
}

// runOnDemand is the per-user server. The client that started it reads its stdout, and made its stderr the log.
func runOnDemand(ctx context.Context, home config.Home) (err error) {
	reported := false
	defer func() {
		if !reported {
			daemon.ReportStart(err)
		}
	}()
	claim, err := daemon.ClaimHome(ctx, home, true)
	if errors.Is(err, daemon.ErrRunning) {
		return nil
	}
	if err != nil {
		return err
	}
	defer claim.Release()
	settings, err := config.Load(home, config.Options{})
	if err != nil {
		return err
	}
	log := logTo(&daemon.Log{Path: daemon.LogFile(home), File: os.Stderr})
	return server.Run(ctx, server.Options{Home: home, Config: settings, Log: log, Claim: claim, Ready: func(string) {
		reported = true
		daemon.ReportStart(nil)
		log.Info("server started", "version", version.String(), "pid", os.Getpid())
	}})
}
