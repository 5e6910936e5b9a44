package rootfs

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
)

const maxMounts = 100

var kernelPaths = []string{"/proc", "/sys", "/dev"}

// Mount is an entry of Spec.Mounts.
type Mount struct {
	Source string // with its links resolved
	Target string
	Info   fs.FileInfo
}

// Within reports whether path is dir or lies below it. Both are clean.
func Within(path, dir string) bool {
	return path == dir || dir == "/" || strings.HasPrefix(path, dir+"/")
}

// clash returns a directory of the sandbox's own that a mount at target would break.
func clash(target string, others ...string) string {
	for _, dir := range kernelPaths {
		if Within(target, dir) {
			return dir
		}
	}
	for _, dir := range append(others, api.HomeDir, "/tmp", "/var/tmp") {
		if Within(dir, target) {
			return dir
		}
	}
	return ""
}

// CheckPaths refuses a workdir or a mount that would break the sandbox, or show it
// one of the private directories. It returns the mounts.
func CheckPaths(spec provider.Spec, private []string) ([]Mount, error) {
	workdir := path.Clean(spec.Workdir)
	var mounts []Mount
	if !path.IsAbs(workdir) || clash(workdir, "/etc") != "" {
		return nil, fault.New(fault.Invalid, "%s cannot be the workspace", workdir).Fix("give --workdir the absolute path of a directory of its own, such as /testbed")
	}
	if len(spec.Mounts) > maxMounts {
		return nil, fault.New(fault.TooLarge, "%d mounts are over the limit of %d", len(spec.Mounts), maxMounts).Fix("mount a directory that holds several of them")
	}
	for _, target := range spec.Mounts {
		mount, err := checkMount(filepath.Clean(target), workdir, private)
		if err != nil {
			return nil, err
		}
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

func checkMount(target, workdir string, private []string) (Mount, error) {
	if !filepath.IsAbs(target) {
		return Mount{}, fault.New(fault.Invalid, "cannot mount %s: the path is not absolute", target).Fix("give the whole path")
	}
	source, err := filepath.EvalSymlinks(target)
	var info os.FileInfo
	if err == nil {
		info, err = os.Stat(source)
	}
	switch {
	case err != nil:
		return Mount{}, fault.New(fault.Invalid, "cannot mount %s: %w", target, err).Fix("check the path")
	case !info.IsDir() && !info.Mode().IsRegular():
		return Mount{}, fault.New(fault.Invalid, "cannot mount %s: it is neither a file nor a directory", target).
			Fix("reach services through --allow instead")
	case clash(target, workdir) != "":
		return Mount{}, fault.New(fault.Invalid, "cannot mount %s over the sandbox's own %s", target, clash(target, workdir)).
			Fix("mount just the files or directories that are needed")
	case slices.ContainsFunc(kernelPaths, func(dir string) bool { return Within(source, dir) }):
		return Mount{}, fault.New(fault.Invalid, "cannot mount %s: it leads to the kernel's %s", target, source).Fix("mount a copy")
	}
	for _, private := range private {
		if holds(source, private) || holds(private, source) {
			return Mount{}, fault.New(fault.Denied, "cannot mount %s: it would show Airlock's own files in %s", target, private).
				Fix("mount just the files or directories that are needed")
		}
	}
	return Mount{source, target, info}, nil
}

// holds is Within for the host's paths, where one directory may have several names.
func holds(dir, path string) bool {
	outer, err := os.Stat(dir)
	if err != nil {
		return false
	}
	for ; ; path = filepath.Dir(path) {
		if info, err := os.Stat(path); err == nil && os.SameFile(outer, info) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}
