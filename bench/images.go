//go:build linux

package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/airlock-run/airlock/api"
)

// measureImage shows what starting from an unpacked OCI image costs.
func measureImage(r *rig) {
	if !installed("busybox", "tar") {
		printRow("create from an OCI image", "", "busybox: not available", "", "")
		return
	}
	dir := r.tempDir()
	layer, saved := filepath.Join(dir, "layer.tar"), filepath.Join(dir, "image.tar")
	output(exec.Command("tar", "-C", r.busyboxRoot(), "-cf", layer, "."))
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH}))
	check(tarball.WriteToFile(saved, must(name.NewTag(peerImage)), must(mutate.AppendLayers(base, must(tarball.LayerFromFile(layer))))))
	in := r.install()
	r.compare("create from an OCI image, to first result", 41, in.firstResult(api.CreateRequest{Image: "docker-archive:" + saved}),
		contender{"Airlock's host image", in.firstResult(api.CreateRequest{}), 0})
}

// measureDockerProvider compares Airlock on an engine with that engine's own API.
func measureDockerProvider(r *rig) {
	d := r.docker()
	if d == nil {
		printRow("the provider docker", "", "Docker: not available", "", "")
		return
	}
	in := r.installWith(fmt.Sprintf("[docker]\nhost = %q", d.Host), nil)
	request := api.CreateRequest{Provider: "docker", Image: peerImage}
	r.compare("on docker: create to first result", 15, in.firstResult(request), contender{"Docker API", d.firstResult(), 1})
	id := in.create(request)
	r.compare("on docker: a further command", 61, whole(func() { in.exec(id, "true") }), contender{"Docker exec API", d.furtherCommand(), 10})
}
