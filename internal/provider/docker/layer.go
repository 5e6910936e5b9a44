package docker

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/client"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

const (
	// baseVersion changes whenever what is added to an image does.
	baseVersion = "1"
	// maxEtcFile bounds what is read of an image's own passwd and the like.
	maxEtcFile = 4 << 20
)

// base returns the name of the image that sandboxes really start from: the given
// one with our user and directories, and without its VOLUMEs. It is built once.
func (p *Provider) base(ctx context.Context, id string, status func(string)) (string, error) {
	tag := p.tag("base", baseVersion+id)
	_, err := p.client.ImageInspect(ctx, tag)
	if errdefs.IsNotFound(err) {
		status("preparing the image")
		err = p.once(ctx, tag, func(ctx context.Context) error { return p.buildBase(ctx, id, tag) })
	}
	return tag, p.explain(err, "prepare image %s", id)
}

func (p *Provider) buildBase(ctx context.Context, id, tag string) error {
	if _, err := p.client.ImageInspect(ctx, tag); !errdefs.IsNotFound(err) {
		return err
	}
	found, err := p.client.ImageInspect(ctx, id)
	if errdefs.IsNotFound(err) {
		return fault.New(fault.NotFound, "image %s was removed from the engine", id).
			Fix("pull it again, or take the session's changes with 'airlock apply' and create a new one")
	} else if err != nil {
		return err
	}
	if found.Config != nil && len(found.Config.Volumes) > 0 {
		if id, err = p.flatten(ctx, id); err != nil {
			return err
		}
	}
	return p.withHelper(ctx, id, nil, func(helper string) error {
		files, err := p.supplies(ctx, helper)
		if err == nil {
			err = p.copyIn(ctx, helper, "/", files)
		}
		if err != nil {
			return err
		}
		return p.commit(ctx, helper, tag, p.labels(kindBase, "", provider.Labels{}))
	})
}

// flatten returns a copy of an image's files without its configuration, the only
// way to be rid of a VOLUME. What setup wrote in one would not be committed.
func (p *Provider) flatten(ctx context.Context, id string) (string, error) {
	tag := p.tag("flat", id)
	return tag, p.withHelper(ctx, id, nil, func(helper string) error {
		files, err := p.client.ContainerExport(ctx, helper, client.ContainerExportOptions{})
		if err != nil {
			return err
		}
		defer files.Close()
		options := client.ImageImportOptions{Changes: labelChanges(p.labels(kindBase, "", provider.Labels{}))}
		messages, err := p.client.ImageImport(ctx, client.ImageImportSource{Source: files, SourceName: "-"}, tag, options)
		if err != nil {
			return err
		}
		return follow(messages, func(jsonstream.Message) {})
	})
}

// supplies returns what a sandbox needs beyond the helper's image.
func (p *Provider) supplies(ctx context.Context, helper string) (_ io.Reader, err error) {
	shell := "/bin/sh"
	if _, err := p.client.ContainerStatPath(ctx, helper, client.ContainerStatPathOptions{Path: "/bin/bash"}); err == nil {
		shell = "/bin/bash"
	}
	etc := rootfs.Etc(func(name string) (content string) {
		if err == nil {
			content, err = p.readFile(ctx, helper, "/etc/"+name)
		}
		return content
	}, shell)

	var files archive
	for name, content := range etc {
		if name != "hosts" && name != "hostname" && name != "resolv.conf" { // the engine covers these
			files.file("etc/"+name, 0o644, []byte(content))
		}
	}
	// A new volume takes on the owner and the content of the directory that it is mounted on.
	files.emptyDir(api.WorkspaceDir[1:], 0o755, userID)
	files.emptyDir(api.HomeDir[1:], 0o755, userID)
	for _, dir := range scratchDirs {
		files.emptyDir(dir[1:], 0o1777, 0)
	}
	files.emptyDir("run", 0o1777, 0)
	files.emptyDir(guestDir[1:], 0o755, 0)
	return files.reader(), err
}

// readFile returns a regular file of a container, or nothing.
func (p *Provider) readFile(ctx context.Context, id, path string) (string, error) {
	copied, err := p.client.CopyFromContainer(ctx, id, client.CopyFromContainerOptions{SourcePath: path})
	if err != nil {
		return "", unlessMissing(err)
	}
	defer copied.Content.Close()
	entries := tar.NewReader(copied.Content)
	if _, err := entries.Next(); err != nil {
		return "", err
	}
	content, err := io.ReadAll(io.LimitReader(entries, maxEtcFile))
	return string(content), err
}

func labelChanges(labels map[string]string) (changes []string) {
	for key, value := range labels {
		changes = append(changes, fmt.Sprintf("LABEL %s=%q", key, value))
	}
	return changes
}

func (p *Provider) commit(ctx context.Context, id, tag string, labels map[string]string) error {
	_, err := p.client.ContainerCommit(ctx, id, client.ContainerCommitOptions{
		Reference: tag, Changes: labelChanges(labels), NoPause: true,
		Config: &container.Config{}, // Podman wants a body
	})
	return err
}

func (p *Provider) layerTag(layer string) string {
	return "localhost/" + p.prefix + "layer:" + strings.TrimPrefix(layer, p.prefix)
}

// Commit implements provider.Committer. The workspace, the home and the
// temporary directories are mounts, so nothing in them is part of the layer.
func (p *Provider) Commit(ctx context.Context, sandbox, layer string, labels provider.Labels) error {
	if err := p.checkName(layer); err != nil {
		return err
	}
	return p.explain(p.commit(ctx, sandbox, p.layerTag(layer), p.labels(provider.KindLayer, layer, labels)), "keep the root filesystem of %s", sandbox)
}

// RemoveLayer implements provider.Committer.
func (p *Provider) RemoveLayer(ctx context.Context, layer string) error {
	if err := p.checkName(layer); err != nil {
		return err
	}
	_, err := p.client.ImageRemove(ctx, p.layerTag(layer), client.ImageRemoveOptions{})
	return p.explain(unlessMissing(err), "remove layer %s", layer)
}
