package cli

import (
	"context"
	"log/slog"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/daemon"
)

func runShared(context.Context, config.Home, config.Config, *slog.Logger) error {
	return daemon.ErrNoServer
}

func checkSettings(config.Home) error { return daemon.ErrNoServer }

func runOnDemand(context.Context, config.Home) error { return daemon.ErrNoServer }
