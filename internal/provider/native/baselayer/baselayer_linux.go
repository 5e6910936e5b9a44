// Package baselayer writes the small layer that lies over every image: the
// user, the mount points and the network's files. For the host image it is also
// all of /etc that a sandbox sees.
package baselayer

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/provider/rootfs"
)

// Hostname is the name of every sandbox.
const Hostname = rootfs.Hostname

// Version changes whenever the layer's content does.
const Version = "3"

// maxImageFile bounds what is read of an image's own passwd and the like.
const maxImageFile = 4 << 20

// Layer is a directory being filled. Its methods do nothing after an error, which Err returns.
type Layer struct {
	dir   string
	shift int
	made  map[string]bool
	err   error
}

// New starts a layer in the new directory dir. Its files belong to the
// sandbox's root, which is the host's uid shift; with no shift, to the caller.
func New(dir string, shift int) *Layer {
	l := &Layer{dir: dir, shift: shift, made: map[string]bool{}}
	l.mkdir(".", 0o755)
	return l
}

// Err returns the first error.
func (l *Layer) Err() error { return l.err }

// AddSkeleton adds what any sandbox needs over an image with the given layers, topmost first.
// Its directories also hide whatever else the image has under their names, such as symlinks.
func (l *Layer) AddSkeleton(image []string, shell string) {
	for _, dir := range []string{"dev", "proc", "sys/fs/cgroup", "tmp", "var/tmp", "home/user", "workspace"} {
		l.mkdir(dir, 0o755)
	}
	l.mkdir("run", 0o777|fs.ModeSticky)
	l.addEtc(rootfs.Etc(func(name string) string { return readImage(image, "etc/"+name) }, shell))
}

func (l *Layer) addAccounts(passwd, group, shell string) {
	l.addEtc(rootfs.Accounts(passwd, group, shell))
}

func (l *Layer) addEtc(files map[string]string) {
	for name, content := range files {
		l.write("etc/"+name, content)
	}
}

// AllowAptWithOneUser keeps apt from changing to its own user, which a namespace with one uid lacks.
func (l *Layer) AllowAptWithOneUser() {
	l.write("etc/apt/apt.conf.d/00airlock", "APT::Sandbox::User \"root\";\n")
}

// Shell returns the best login shell in the given layers.
func Shell(image []string) string {
	for _, layer := range image {
		for _, name := range []string{"bin/bash", "usr/bin/bash"} {
			if info, err := os.Lstat(filepath.Join(layer, name)); err == nil && info.Mode().IsRegular() {
				return "/" + name
			}
		}
	}
	return "/bin/sh"
}

// readImage returns a regular file of an image, or nothing.
func readImage(image []string, name string) string {
	for _, layer := range image {
		root, err := os.OpenRoot(layer)
		if err != nil {
			return ""
		}
		defer root.Close()
		if info, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil || !info.Mode().IsRegular() {
			return ""
		}
		file, err := root.Open(name)
		if err != nil {
			return ""
		}
		defer file.Close()
		content, _ := io.ReadAll(io.LimitReader(file, maxImageFile))
		return string(content)
	}
	return ""
}

// add makes one entry, and its parents. A mode of zero leaves the mode alone.
func (l *Layer) add(name string, mode fs.FileMode, create func(path string) error) {
	if name != "." {
		l.mkdir(filepath.Dir(name), 0o755)
	}
	if l.err != nil {
		return
	}
	path := filepath.Join(l.dir, name)
	if l.err = create(path); l.err == nil && l.shift != 0 {
		l.err = os.Lchown(path, l.shift, l.shift)
	}
	if l.err == nil && mode != 0 { // whatever the umask
		l.err = os.Chmod(path, mode)
	}
}

func (l *Layer) mkdir(name string, mode fs.FileMode) {
	if !l.made[name] {
		l.made[name] = true
		l.add(name, mode, func(path string) error { return os.Mkdir(path, 0o700) })
	}
}

func (l *Layer) write(name, content string) { l.writeMode(name, []byte(content), 0o644) }

func (l *Layer) writeMode(name string, content []byte, mode fs.FileMode) {
	l.add(name, mode, func(path string) error { return os.WriteFile(path, content, 0o600) })
}

func (l *Layer) symlink(target, name string) {
	l.add(name, 0, func(path string) error { return os.Symlink(target, path) })
}

// whiteout hides a name of the layers below.
func (l *Layer) whiteout(name string) {
	l.add(name, 0, func(path string) error { return unix.Mknod(path, unix.S_IFCHR, 0) })
}

func (l *Layer) fail(err error) { l.err = cmp.Or(l.err, err) }
