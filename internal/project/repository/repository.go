// Package repository reads the user's git repository, and keeps a clean copy of
// it for sandboxes. The repository's own configuration never gets to run anything.
package repository

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/patch"
	"github.com/airlock-run/airlock/internal/tree"
)

// Repository is a working tree, seen from one of its directories.
type Repository struct {
	top    string
	prefix string // from top to that directory, with a final slash; empty at the top
	gitDir string
	common string // differs from gitDir in a linked worktree
}

// Find returns the repository that holds dir, or nil.
func Find(dir string) *Repository {
	for top, below := dir, ""; top != below; top, below = filepath.Dir(top), top {
		if r := At(top); r != nil {
			if top != dir {
				r.prefix = strings.TrimPrefix(filepath.ToSlash(dir[len(top):]), "/") + "/"
			}
			return r
		}
	}
	return nil
}

// At returns the repository whose top directory is dir, or nil.
func At(dir string) *Repository {
	follow := func(from, target string) string {
		if target = strings.TrimRight(target, "\r\n"); filepath.IsAbs(target) {
			return target
		}
		return filepath.Join(from, target)
	}
	r := &Repository{top: dir, gitDir: filepath.Join(dir, ".git")}
	if target, ok := strings.CutPrefix(string(ReadRules(r.gitDir)), "gitdir: "); ok {
		r.gitDir = follow(dir, target)
	}
	if _, err := os.Lstat(filepath.Join(r.gitDir, "HEAD")); err != nil {
		return nil
	}
	r.common = follow(r.gitDir, string(ReadRules(filepath.Join(r.gitDir, "commondir"))))
	if r.isBorrowed() {
		return nil
	}
	return r
}

// isBorrowed reports whether the .git leads to that of another project, which does not know it as
// a worktree. An unpacked archive could otherwise draw that project's history into a sandbox.
func (r *Repository) isBorrowed() bool {
	resolved := func(path string) string {
		path, _ = filepath.EvalSymlinks(path) // git reports what is missing
		return path
	}
	common := resolved(r.common)
	return filepath.Base(common) == ".git" && filepath.Dir(common) != resolved(r.top) &&
		filepath.Dir(resolved(r.gitDir)) != filepath.Join(common, "worktrees")
}

// Dirs returns where the repository keeps its own files, which need not be called .git.
func (r *Repository) Dirs() []string { return []string{r.gitDir, r.common} }

// IsPart reports whether the directory lies below the top of its repository.
func (r *Repository) IsPart() bool { return r.prefix != "" }

// ReadRules reads a small file such as .gitignore. As for git, one that is a link,
// or cannot be read, is empty.
func ReadRules(path string) []byte {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, tree.MaxIgnoreFile))
	return content
}

// git runs commands in one repository.
type git struct {
	dir string
	env []string
}

// git returns the user's own repository, for commands that read no file of the working
// tree, and so start no filter. Monitors, hooks and lazy fetches are turned off.
func (r *Repository) git() git {
	return git{dir: r.top, env: []string{"GIT_DIR=" + r.gitDir, "GIT_WORK_TREE=" + r.top}}
}

func (g git) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "git", slices.Concat([]string{"-c", "core.fsmonitor=", "-c", "core.hooksPath=" + os.DevNull}, args)...)
	cmd.Dir = g.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return strings.HasPrefix(name, "GIT_") && !slices.Contains([]string{"GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"}, name)
	})
	cmd.Env = slices.Concat(cmd.Env, g.env, []string{"GIT_OPTIONAL_LOCKS=0", "GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=none", "GIT_NO_REPLACE_OBJECTS=1", "LC_ALL=C"})
	return cmd
}

// stream runs a command between a reader, which may be nil, and a writer.
func (g git) stream(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	var stderr bytes.Buffer
	cmd := g.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, &stderr
	err := cmd.Run()
	switch {
	case err == nil:
		return nil
	case errors.Is(err, exec.ErrNotFound):
		return fault.New(fault.Unsupported, "the project is a git repository, and git is not on PATH").Fix("install git")
	default:
		return fault.New(fault.Invalid, "git %s: %.1000s (%w)", args[0], bytes.TrimSpace(stderr.Bytes()), err)
	}
}

// feed runs a command on some input, and returns its output without the final newline.
func (g git) feed(ctx context.Context, input string, args ...string) (string, error) {
	var stdout strings.Builder
	err := g.stream(ctx, strings.NewReader(input), &stdout, args...)
	return strings.TrimSuffix(stdout.String(), "\n"), err
}

func (g git) run(ctx context.Context, args ...string) (string, error) {
	return g.feed(ctx, "", args...)
}

// ask runs a command that answers "there is none" with the exit code 1.
func (g git) ask(ctx context.Context, args ...string) (string, error) {
	answer, err := g.run(ctx, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == 1 {
		return "", nil
	}
	return answer, err
}

// scratch makes a bare repository in dir that borrows r's objects and none of its
// configuration. What git writes there leaves the user's repository as it is.
func (r *Repository) scratch(dir, objectFormat string) (git, error) {
	if err := os.RemoveAll(dir); err != nil {
		return git{}, err
	}
	err := writeFiles(dir, map[string]string{
		"HEAD":                    "ref: refs/heads/none\n",
		"config":                  formatConfig(append(formatSettings(objectFormat), setting{"core.bare", "true"}, setting{"pack.writeReverseIndex", "false"})),
		"shallow":                 r.shallow(),
		"objects/info/alternates": patch.Quote(filepath.ToSlash(filepath.Join(r.common, "objects"))) + "\n",
	}, "refs", "objects/pack")
	return git{dir: dir, env: []string{"GIT_DIR=" + dir, "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1"}}, err
}

// shallow returns the commits at which a shallow clone's history is cut, one on a line.
func (r *Repository) shallow() string {
	return lines(slices.DeleteFunc(strings.Fields(string(ReadRules(filepath.Join(r.common, "shallow")))), func(id string) bool { return !isObjectID(id) }))
}

func isObjectID(text string) bool {
	return (len(text) == 40 || len(text) == 64) && strings.Trim(text, "0123456789abcdef") == ""
}

func lines(items []string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, "\n") + "\n"
}

// writeFiles makes directories and files below root. It removes a file whose content is empty.
func writeFiles(root string, files map[string]string, dirs ...string) error {
	var errs []error
	for _, dir := range dirs {
		errs = append(errs, os.MkdirAll(filepath.Join(root, dir), 0o755))
	}
	for name, content := range files {
		if path := filepath.Join(root, name); content == "" {
			errs = append(errs, os.RemoveAll(path))
		} else {
			errs = append(errs, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644))
		}
	}
	return errors.Join(errs...)
}

func digest(text string) string { return tree.Sum([]byte(text)).String() }
