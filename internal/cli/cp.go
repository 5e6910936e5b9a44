package cli

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/client"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project"
	"github.com/airlock-run/airlock/internal/project/apply"
	"github.com/airlock-run/airlock/internal/sh"
	"github.com/airlock-run/airlock/internal/tree"
)

// standardStream is the local path that means stdin or stdout.
const standardStream = "-"

func (a *app) cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy a file or a directory into a session, or out of one",
		Long: `Copy between this machine and a session, whose side is written SESSION:PATH, with
PATH absolute, from the workspace or from ~/. As with cp -r, SRC goes into a DST that is
a directory, and DIR/. means what is in DIR. A local - is stdin or stdout, for one file.
A copy that breaks off changes nothing. No .git is copied out.`,
		Example: "  airlock cp data.csv dev:fixtures/\n  airlock cp dev:coverage ./coverage\n  airlock cp dev:/tmp/build.log -",
		Args:    arguments("SRC", "DST"),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			fromSession, from := splitSessionPath(args[0])
			toSession, to := splitSessionPath(args[1])
			if (fromSession == "") == (toSession == "") {
				return fault.New(fault.Invalid, "one side of a copy is in a session, and the other on this machine").
					Fix("write just one as SESSION:PATH, and ./ before a local name with a colon")
			}
			if from == "" || to == "" {
				return fault.New(fault.Invalid, "the local path is empty").Fix("write . for the current directory")
			}
			a.busy("copying")
			defer a.busy("")
			if toSession != "" {
				return a.copyIn(cmd.Context(), c, from, toSession, to)
			}
			return a.copyOut(cmd.Context(), c, fromSession, from, to)
		}),
	}
}

func splitSessionPath(arg string) (session, file string) {
	session, file, found := strings.Cut(arg, ":")
	if !found || session == "" || strings.ContainsAny(session, `/\`) || filepath.VolumeName(arg) != "" {
		return "", arg
	}
	return session, cmp.Or(sh.ExpandHome(file, api.HomeDir), ".")
}

// nameInside returns what a source is called once it is inside a directory; for DIR/. that is the directory itself.
func nameInside(source string) string {
	if name := path.Base(filepath.ToSlash(source)); name != ".." && name != "/" {
		return name
	}
	return "."
}

func (a *app) copyIn(ctx context.Context, c *client.Client, from, session, to string) error {
	if from == standardStream {
		return c.WriteFile(ctx, session, to, 0, a.stdin)
	}
	source, err := os.Open(from)
	if err != nil {
		return fault.New(fault.Invalid, "%w", err).Fix("name a file or a directory that you can read")
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	// With the dot, a link to a directory counts as one.
	if there, err := c.Stat(ctx, session, to+"/."); err == nil && there.Type == api.FileDir || !info.IsDir() && strings.HasSuffix(to, "/") {
		to = path.Join(to, nameInside(from))
	}
	if !info.IsDir() {
		return c.WriteFile(ctx, session, to, info.Mode().Perm(), source)
	}
	archive, w := io.Pipe()
	var unread []tree.Skipped
	packed := make(chan error, 1)
	go func() {
		var err error
		unread, err = tree.Tar(ctx, w, from, tree.TarOptions{})
		_ = w.CloseWithError(err)
		packed <- err
	}()
	err = c.PutArchive(ctx, session, to, archive)
	_ = archive.Close()
	if packErr := <-packed; !errors.Is(packErr, io.ErrClosedPipe) {
		err = cmp.Or(packErr, err)
	}
	a.noticeSkipped(unread)
	return err
}

func (a *app) copyOut(ctx context.Context, c *client.Client, session, from, to string) error {
	source, err := c.Stat(ctx, session, from)
	if err != nil {
		return err
	}
	if source.Type == api.FileSymlink {
		source.Mode = 0o644
		if behind, err := c.Stat(ctx, session, from+"/."); err == nil {
			source = behind
		}
	}
	if here, err := os.Stat(to); err == nil && here.IsDir() {
		to = filepath.Join(to, nameInside(from))
	}
	if absolute, _ := filepath.Abs(to); apply.InGitDir(filepath.ToSlash(absolute)) {
		return fault.New(fault.Denied, "Airlock never writes a sandbox's files into a .git").Fix("bring commits back with `airlock publish`")
	}
	if source.Type == api.FileDir {
		if to == standardStream {
			return fault.New(fault.Invalid, "%s is a directory", from).Fix("copy it to a directory, or run tar with `airlock exec`")
		}
		_, err := a.download(ctx, c, session, from, nil, to, nil)
		return err
	}
	content, err := c.ReadFile(ctx, session, from)
	if err != nil {
		return err
	}
	defer content.Close()
	if to == standardStream {
		_, err = io.Copy(a.stdout, content)
		return err
	}
	if os.IsPathSeparator(to[len(to)-1]) {
		if err := os.MkdirAll(to, 0o777); err != nil {
			return err
		}
		to = filepath.Join(to, nameInside(from))
	}
	return project.Save(to, fs.FileMode(source.Mode), content)
}

// download copies what is in a session's directory, or what matches globs there, into a local one.
func (a *app) download(ctx context.Context, c *client.Client, session, from string, globs []string, to string, spared map[string]bool) (tree.Manifest, error) {
	wanted, err := tree.ParseGlobs(globs)
	if err != nil {
		return nil, err
	}
	archive, err := c.GetArchive(ctx, session, from, globs)
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	_, missing := os.Lstat(to)
	if err := os.MkdirAll(to, 0o777); err != nil {
		return nil, fault.New(fault.Invalid, "%w", err).Fix("choose another place for the copy")
	}
	files, skipped, err := project.Unpack(archive, to, wanted, spared)
	if err != nil && missing != nil {
		_ = os.Remove(to) // it is empty
	}
	a.noticeSkipped(skipped)
	return files, err
}
