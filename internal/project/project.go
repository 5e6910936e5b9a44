// Package project reads the user's directory, and is the only code that writes to it.
// Nothing in that directory is trusted: not its airlock.toml, not its git configuration.
package project

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
)

// Project is a directory that sessions are made from.
type Project struct {
	Dir  string // absolute, with no links in it
	home config.Home
}

// Open finds a project. It refuses a directory that holds far more than one.
func Open(home config.Home, dir string) (*Project, error) {
	const chooseAnother = "name the project with --dir, or start without files with --empty"
	resolved, err := resolve(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fault.New(fault.Invalid, "the directory %s does not exist", dir).Fix(chooseAnother)
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "open the project: %w", err).Fix(chooseAnother)
	}
	if info, err := os.Stat(resolved); err != nil || !info.IsDir() {
		return nil, fault.New(fault.Invalid, "%s is not a directory", dir).Fix(chooseAnother)
	}
	if !utf8.ValidString(resolved) { // sessions could not name it; the files in it may have any name
		return nil, fault.New(fault.Invalid, "the project's path, %q, is not UTF-8", resolved).Fix("rename that directory")
	}
	if resolved == filepath.Dir(resolved) {
		return nil, fault.New(fault.Invalid, "%s is the whole machine, not a project", resolved).Fix(chooseAnother)
	}
	if user, err := os.UserHomeDir(); err == nil {
		if user, err = resolve(user); err == nil && within(resolved, user) {
			return nil, fault.New(fault.Invalid, "%s holds your home directory, with its keys, and is not a project", resolved).Fix(chooseAnother)
		}
	}
	if state, err := resolve(home.State); err == nil && state == resolved {
		return nil, fault.New(fault.Invalid, "%s holds Airlock's own state, and is not a project", resolved).Fix(chooseAnother)
	}
	return &Project{Dir: resolved, home: home}, nil
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// within reports whether path is dir or lies below it.
func within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// ownDirs returns those of Airlock's directories, and of the others, that lie in the project.
func (p *Project) ownDirs(others ...string) map[string]bool {
	inside := map[string]bool{}
	for _, dir := range append(others, p.home.Config, p.home.State, p.home.Cache) {
		if dir, err := resolve(dir); err == nil && within(p.Dir, dir) {
			inside[strings.TrimPrefix(filepath.ToSlash(dir[len(p.Dir):]), "/")] = true
		}
	}
	return inside
}

// key names the project in Airlock's own directories.
func (p *Project) key() string { return digest([]byte(p.Dir))[:32] }

func digest(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}
