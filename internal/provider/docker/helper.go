package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/internal/provider"
)

// withHelper lends a container that is never started, through which files go in and out
// of an image or a volume. One that a crash leaves is listed as a sandbox, and so swept.
func (p *Provider) withHelper(ctx context.Context, image string, mounts []mount.Mount, use func(id string) error) error {
	name := p.prefix + "helper-" + strings.ToLower(rand.Text()[:10])
	p.mu.Lock()
	p.helpers[name] = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.helpers, name)
	}()

	creating, cancel := uninterrupted(ctx)
	defer cancel()
	created, err := p.client.ContainerCreate(creating, client.ContainerCreateOptions{
		Name: name,
		Config: &container.Config{
			Image: image, Entrypoint: []string{guestPath}, Cmd: []string{"version"}, User: "0:0", WorkingDir: "/",
			Labels: p.labels(provider.KindSandbox, name, provider.Labels{}),
		},
		HostConfig: &container.HostConfig{NetworkMode: "none", CapDrop: []string{"ALL"}, Mounts: mounts},
	})
	if err != nil {
		return err
	}
	err = use(created.ID)
	removing, cancel := uninterrupted(ctx)
	defer cancel()
	return errors.Join(err, p.removeContainer(removing, created.ID))
}

func (p *Provider) copyIn(ctx context.Context, id, dir string, files io.Reader) error {
	_, err := p.client.CopyToContainer(ctx, id, client.CopyToContainerOptions{DestinationPath: dir, Content: files, AllowOverwriteDirWithFile: true})
	return err
}

// archive is a tar file that is built in memory. Its entries belong to root unless said otherwise.
type archive struct {
	buffer bytes.Buffer
	writer *tar.Writer
}

func (a *archive) add(header tar.Header, content []byte) {
	if a.writer == nil {
		a.writer = tar.NewWriter(&a.buffer)
	}
	header.Size = int64(len(content))
	_ = a.writer.WriteHeader(&header) // a buffer takes any valid entry
	_, _ = a.writer.Write(content)
}

func (a *archive) file(name string, mode int64, content []byte) {
	a.add(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, content)
}

func (a *archive) symlink(name, target string) {
	a.add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}, nil)
}

func (a *archive) dir(name string, mode int64, owner int) {
	a.add(tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: mode, Uid: owner, Gid: owner}, nil)
}

// emptyDir replaces whatever has the name, since a file displaces a directory with all in it.
func (a *archive) emptyDir(name string, mode int64, owner int) {
	a.file(name, 0o600, nil)
	a.dir(name, mode, owner)
}

func (a *archive) reader() io.Reader {
	_ = a.writer.Close()
	return &a.buffer
}

// stream passes what write produces to read, without holding it in memory.
func stream(write func(io.Writer) error, read func(io.Reader) error) error {
	from, to := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(to)
		_ = to.CloseWithError(err)
		written <- err
	}()
	readErr := read(from)
	_ = from.Close()
	if err := <-written; err != nil && !errors.Is(err, io.ErrClosedPipe) {
		return err
	}
	return readErr
}
