package project

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
)

// SettingsFile is the name of a project's own settings.
const SettingsFile = "airlock.toml"

// maxSettings bounds airlock.toml, an env file and a secret file.
const maxSettings = 1 << 20

// Settings is what a session is asked to be, by flags or by airlock.toml.
// It names secrets and holds none.
type Settings struct {
	Image    string            `toml:"image"`
	Provider string            `toml:"provider"`
	Profile  string            `toml:"profile"`
	Workdir  string            `toml:"workdir"`
	Tools    []string          `toml:"tools"`
	Mounts   []string          `toml:"mounts"`
	PassEnv  []string          `toml:"pass_env"`
	Env      map[string]string `toml:"env"`
	Hosts    map[string]string `toml:"hosts"`
	Setup    SetupSettings     `toml:"setup"`
	Agent    AgentSettings     `toml:"agent"`
	Limits   api.Limits        `toml:"limits"`
}

// SetupSettings is the [setup] table.
type SetupSettings struct {
	Commands    []string     `toml:"commands"`
	Inputs      []string     `toml:"inputs"`
	Root        bool         `toml:"root"`
	Secrets     []string     `toml:"secrets"`
	SecretFiles []string     `toml:"secret_files"` // SRC:DST
	Allow       []string     `toml:"allow"`
	Timeout     api.Duration `toml:"timeout"`
}

// AgentSettings is the [agent] table.
type AgentSettings struct {
	Allow       []string  `toml:"allow"`
	Deny        []string  `toml:"deny"`
	Credentials []string  `toml:"credentials"` // NAME@HOST
	Services    []Service `toml:"services"`
}

// Service is written as its command alone, or as a table with a ready check.
type Service api.Service

// UnmarshalText reads the short form.
func (s *Service) UnmarshalText(command []byte) error {
	*s = Service{Command: string(command)}
	return nil
}

// Anchor makes the paths in s absolute, reading them from dir.
func (s *Settings) Anchor(dir string) {
	anchor := func(path string) string {
		if user, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
			return filepath.Join(user, path[2:])
		}
		if path == "" || filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	for i, path := range s.Mounts {
		s.Mounts[i] = anchor(path)
	}
	for i, pair := range s.Setup.SecretFiles {
		if source, target, ok := cutSecretFile(pair); ok {
			s.Setup.SecretFiles[i] = anchor(source) + ":" + target
		}
	}
	if strings.HasPrefix(s.Image, "~/") {
		s.Image = anchor(s.Image)
	}
	s.Image = imageref.Absolute(s.Image, dir)
}

// over returns s with its gaps filled from the file's settings. Lists add up, but
// setup's commands replace the file's, and then the file's inputs no longer describe them.
func (s Settings) over(file Settings) Settings {
	s.Image, s.Workdir = cmp.Or(s.Image, file.Image), cmp.Or(s.Workdir, file.Workdir)
	s.Provider, s.Profile = cmp.Or(s.Provider, file.Provider), cmp.Or(s.Profile, file.Profile)
	s.Tools, s.Mounts = union(file.Tools, s.Tools), union(file.Mounts, s.Mounts)
	s.PassEnv = union(slices.DeleteFunc(file.PassEnv, func(name string) bool { _, set := s.Env[name]; return set }), s.PassEnv)
	s.Env, s.Hosts = overlay(file.Env, s.Env), overlay(file.Hosts, s.Hosts)
	if len(s.Setup.Commands) == 0 {
		s.Setup.Commands, s.Setup.Inputs = file.Setup.Commands, union(file.Setup.Inputs, s.Setup.Inputs)
	}
	s.Setup.Root = s.Setup.Root || file.Setup.Root
	s.Setup.Secrets = union(file.Setup.Secrets, s.Setup.Secrets)
	s.Setup.SecretFiles = union(file.Setup.SecretFiles, s.Setup.SecretFiles)
	s.Setup.Allow = union(file.Setup.Allow, s.Setup.Allow)
	s.Setup.Timeout = cmp.Or(s.Setup.Timeout, file.Setup.Timeout)
	s.Agent.Allow, s.Agent.Deny = union(file.Agent.Allow, s.Agent.Allow), union(file.Agent.Deny, s.Agent.Deny)
	s.Agent.Credentials = union(file.Agent.Credentials, s.Agent.Credentials)
	s.Agent.Services = union(file.Agent.Services, s.Agent.Services)
	s.Limits = api.Limits{
		CPUs:   cmp.Or(s.Limits.CPUs, file.Limits.CPUs),
		Memory: cmp.Or(s.Limits.Memory, file.Limits.Memory),
		Pids:   cmp.Or(s.Limits.Pids, file.Limits.Pids),
		Disk:   cmp.Or(s.Limits.Disk, file.Limits.Disk),
	}
	return s
}

func union[T comparable](lists ...[]T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(slices.Concat(lists...), func(item T) bool {
		defer func() { seen[item] = true }()
		return seen[item]
	})
}

func overlay(under, over map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, under)
	maps.Copy(merged, over)
	return merged
}

// File is a project's airlock.toml.
type File struct {
	Path     string
	Text     []byte
	Settings Settings
}

// ReadSettings returns the project's airlock.toml, or nil if it has none.
func (p *Project) ReadSettings() (*File, error) {
	file := &File{Path: filepath.Join(p.Dir, SettingsFile)}
	var err error
	if file.Text, err = readSmall(file.Path); errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fault.New(fault.Invalid, "%w", err).Fix("correct it, or pass --no-repo-config")
	}
	if err := config.DecodeTOML(file.Path, file.Text, &file.Settings); err != nil {
		return nil, err
	}
	file.Settings.Anchor(p.Dir)
	return file, nil
}

// readSmall reads a file that a repository supplies, and so may be a link to a pipe or a device.
func readSmall(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return readBounded(path)
}
