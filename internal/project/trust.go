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

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/imageref"
)

// Combine lays the flags over the project's airlock.toml. Unless the file is trusted, it
// may not reach outside the sandbox, nor past the limits of the user's own profile.
func (p *Project) Combine(flags Settings, own config.Profile) (Settings, error) {
	file, err := p.ReadSettings()
	if file == nil {
		return flags, err
	}
	if reach := file.Settings.Reach(flags, own); len(reach) > 0 {
		pinned, err := os.ReadFile(p.pinPath())
		if string(pinned) != p.pin(file) {
			standing := "is not trusted"
			if err == nil {
				standing = "has changed since you trusted it"
			}
			return Settings{}, fault.New(fault.Denied, "%s %s, and asks for: %s", file.Path, standing, strings.Join(reach, ", ")).
				Fix("review it with `airlock trust`, pass those flags yourself, or ignore it with --no-repo-config")
		}
	}
	return flags.over(file.Settings), nil
}

// Reach lists, as the flags that would grant them, the things in a repository's
// settings that only the user may decide, and that the user's flags do not settle.
func (s Settings) Reach(flags Settings, own config.Profile) []string {
	var reach []string
	each := func(flag string, asked, granted []string) {
		for _, value := range asked {
			if !slices.Contains(granted, value) {
				reach = append(reach, flag+" "+value)
			}
		}
	}
	each("--secret", s.Setup.Secrets, flags.Setup.Secrets)
	each("--secret-file", s.Setup.SecretFiles, flags.Setup.SecretFiles)
	each("--credential", s.Agent.Credentials, flags.Agent.Credentials)
	each("--env", s.PassEnv, slices.AppendSeq(slices.Clone(flags.PassEnv), maps.Keys(flags.Env)))
	each("--mount", s.Mounts, flags.Mounts)
	each("--tool", s.Tools, flags.Tools)
	// Even for setup, a named host may be a private one, and is where secrets may go.
	each("--setup-allow", s.Setup.Allow, flags.Setup.Allow)
	each("--allow", s.Agent.Allow, flags.Agent.Allow)
	for _, name := range slices.Sorted(maps.Keys(s.Hosts)) {
		if flags.Hosts[name] == "" {
			reach = append(reach, "--add-host "+name+":"+s.Hosts[name])
		}
	}
	image, err := imageref.Parse(s.Image)
	return slices.Concat(reach,
		asks("--setup-root", "", s.Setup.Root && !flags.Setup.Root),
		asks("--image", s.Image, err == nil && image.Local() && flags.Image == ""),
		asks("--provider", s.Provider, s.Provider != "" && s.Provider != own.Provider && flags.Provider == ""),
		asks("--profile", s.Profile, s.Profile != "" && flags.Profile == ""),
		exceeds("--cpus", s.Limits.CPUs, flags.Limits.CPUs, own.Limits.CPUs),
		exceeds("--memory", s.Limits.Memory, flags.Limits.Memory, own.Limits.Memory),
		exceeds("--pids", s.Limits.Pids, flags.Limits.Pids, own.Limits.Pids),
		exceeds("--disk", s.Limits.Disk, flags.Limits.Disk, own.Limits.Disk),
		exceeds("--setup-timeout", s.Setup.Timeout, flags.Setup.Timeout, own.Setup.Timeout),
	)
}

func asks(flag, value string, open bool) []string {
	if !open {
		return nil
	}
	return []string{strings.TrimSpace(flag + " " + value)}
}

func exceeds[T cmp.Ordered](flag string, asked, granted, own T) []string {
	var unset T
	return asks(flag, fmt.Sprint(asked), granted == unset && asked > own)
}

// Trust pins the file's place and content: an edit, or a copy elsewhere, is not trusted.
func (p *Project) Trust(file *File) error {
	if err := os.MkdirAll(filepath.Dir(p.pinPath()), 0o700); err != nil {
		return err
	}
	return os.WriteFile(p.pinPath(), []byte(p.pin(file)), 0o600)
}

// Distrust forgets what Trust pinned.
func (p *Project) Distrust() error {
	if err := os.Remove(p.pinPath()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (p *Project) pinPath() string { return filepath.Join(p.home.Config, "trusted", p.key()) }

func (p *Project) pin(file *File) string {
	return fmt.Sprintf("v1 sha256:%s %q\n", digest(file.Text), file.Path)
}
