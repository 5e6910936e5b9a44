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
	"strings"

	"golang.org/x/sys/unix"
)

// Version changes whenever the layer's content does.
const Version = "1"

// Hostname is the name of every sandbox.
const Hostname = "airlock"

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
	l.addAccounts(readImage(image, "etc/passwd"), readImage(image, "etc/group"), shell)
	l.write("etc/gitconfig", "[user]\n\tname = Airlock\n\temail = user@airlock.invalid\n"+readImage(image, "etc/gitconfig"))
	l.write("etc/hostname", Hostname+"\n")
	l.write("etc/hosts", "127.0.0.1\tlocalhost\n127.0.0.1\t"+Hostname+"\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	l.write("etc/resolv.conf", "nameserver 127.0.0.1\n")
	l.write("etc/nsswitch.conf", "passwd: files\ngroup: files\nshadow: files\nhosts: files dns\nservices: files\nprotocols: files\n")
}

func (l *Layer) addAccounts(passwd, group, shell string) {
	l.write("etc/passwd", withAccounts(passwd,
		"root:x:0:0:root:/root:"+shell, "user:x:1000:1000:user:/home/user:"+shell, "nobody:x:65534:65534:nobody:/nonexistent:/bin/false"))
	l.write("etc/group", withAccounts(group, "root:x:0:", "user:x:1000:", "nogroup:x:65534:"))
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

// withAccounts adds our entries to a passwd or group file. Ours for the user
// comes before any other with its id; for the rest, the image's own stand.
func withAccounts(file, root, user, nobody string) string {
	var others strings.Builder
	for line := range strings.Lines(file) {
		line = strings.TrimRight(line, "\r\n")
		switch name, _, _ := strings.Cut(line, ":"); {
		case name == "root":
			root = line
		case strings.HasPrefix(nobody, name+":"):
			nobody = line
		case name != "user" && line != "":
			others.WriteString(line + "\n")
		}
	}
	return root + "\n" + user + "\n" + others.String() + nobody + "\n"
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
