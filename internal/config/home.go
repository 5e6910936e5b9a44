package config

import (
	"os"
	"path/filepath"
	"unicode/utf8"

	"github.com/airlock-run/airlock/internal/fault"
)

// Home is where one installation keeps its files. The directories may not exist yet.
type Home struct {
	Config string // settings, remotes and trusted projects
	State  string // the database, workspaces and the socket
	Cache  string // what can be made again
}

// FindHome returns AIRLOCK_HOME if it is set, and otherwise the XDG directories.
func FindHome(getenv func(string) string) (Home, error) {
	home, err := chooseHome(getenv)
	if err == nil && !utf8.ValidString(home.State+"/"+home.Cache) {
		err = fault.New(fault.Invalid, "the path of Airlock's state, %q, is not UTF-8", home.State).Fix("set AIRLOCK_HOME to another directory")
	}
	return home, err
}

func chooseHome(getenv func(string) string) (Home, error) {
	if dir := getenv("AIRLOCK_HOME"); dir != "" {
		dir, err := filepath.Abs(dir)
		return HomeAt(dir), err
	}
	var err error
	xdg := func(variable, fallback string) string {
		if dir := getenv(variable); filepath.IsAbs(dir) {
			return filepath.Join(dir, "airlock")
		}
		user, homeErr := os.UserHomeDir()
		if homeErr != nil {
			err = fault.New(fault.Invalid, "there is no place for Airlock's state: %w", homeErr).Fix("set AIRLOCK_HOME to a directory of yours")
		}
		return filepath.Join(user, fallback, "airlock")
	}
	home := Home{
		Config: xdg("XDG_CONFIG_HOME", ".config"),
		State:  xdg("XDG_STATE_HOME", ".local/state"),
		Cache:  xdg("XDG_CACHE_HOME", ".cache"),
	}
	return home, err
}

// HomeAt returns the home that keeps everything in one directory.
func HomeAt(dir string) Home {
	return Home{Config: dir, State: dir, Cache: filepath.Join(dir, "cache")}
}

// ConfigFile is the server's settings file.
func (h Home) ConfigFile() string { return filepath.Join(h.Config, "config.toml") }

// Database is the SQLite file.
func (h Home) Database() string { return filepath.Join(h.State, "airlock.db") }

// Socket is the server's private socket.
func (h Home) Socket() string { return filepath.Join(h.State, "airlock.sock") }
