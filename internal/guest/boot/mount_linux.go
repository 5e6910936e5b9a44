package boot

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// stageDir is covered with a tmpfs, in which the sandbox's parts are put
	// together. Any directory that every host has would do.
	stageDir  = "/dev"
	cgroupDir = "/sys/fs/cgroup"
	emptyDir  = "/dev/.empty"

	plain    = unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	readOnly = plain | unix.MOUNT_ATTR_RDONLY
)

var devices = []string{"null", "zero", "full", "random", "urandom", "tty"}

var deviceLinks = map[string]string{
	"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx",
}

// mount is a detached mount and where it belongs.
type mount struct {
	fd     int
	target string
	seed   bool
}

// Open returns a detached copy of the mounts at and below the tree's path.
func (t Tree) Open() (int, error) {
	if t.ReadOnly {
		return clone(t.Path, readOnly)
	}
	return clone(t.Path, plain)
}

func clone(source string, attributes uint64) (int, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return -1, &fs.PathError{Op: "open_tree", Path: source, Err: err}
	}
	// Private, or mounts would travel between the sandbox and the host.
	attr := unix.MountAttr{Attr_set: attributes, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr); err != nil {
		_ = unix.Close(fd)
		return -1, &fs.PathError{Op: "mount_setattr", Path: source, Err: err}
	}
	return fd, nil
}

// newFilesystem returns a detached mount of a new filesystem. Options are key=value.
func newFilesystem(kind string, attributes int, options ...string) (int, error) {
	context, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, os.NewSyscallError("fsopen "+kind, err)
	}
	defer unix.Close(context)
	for _, option := range append(options, "source="+kind) {
		key, value, _ := strings.Cut(option, "=")
		if err := unix.FsconfigSetString(context, key, value); err != nil {
			return -1, os.NewSyscallError(kind+" option "+option, err)
		}
	}
	if err := unix.FsconfigCreate(context); err != nil {
		return -1, os.NewSyscallError("create "+kind, err)
	}
	fd, err := unix.Fsmount(context, unix.FSMOUNT_CLOEXEC, attributes|unix.MOUNT_ATTR_NOSUID)
	return fd, os.NewSyscallError("fsmount "+kind, err)
}

// attach puts a detached mount in place and closes it.
func attach(fd int, target string) error {
	if err := unix.MoveMount(fd, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS); err != nil {
		return &fs.PathError{Op: "mount on", Path: target, Err: err}
	}
	return unix.Close(fd)
}

// show arranges for source, as it is now, to appear at target in the sandbox.
func (s *sandbox) show(source, target string, attributes uint64) error {
	fd, err := clone(source, attributes)
	s.pending = append(s.pending, mount{fd: fd, target: target})
	return err
}

// openProc comes before the pivot: the kernel gives a new /proc only to those who see a whole one.
func (s *sandbox) openProc() (err error) {
	s.proc, err = newFilesystem("proc", plain|unix.MOUNT_ATTR_NOEXEC)
	return err
}

// openDevices takes hold of what every sandbox has in /dev and /sys.
func (s *sandbox) openDevices() error {
	for _, name := range devices {
		if err := s.show("/dev/"+name, "/dev/"+name, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_RDONLY); err != nil {
			return err
		}
	}
	// A container that masks parts of /sys forbids a new one. Programs manage without.
	if sys, err := newFilesystem("sysfs", readOnly|unix.MOUNT_ATTR_NOEXEC); err == nil {
		s.pending = append(s.pending, mount{fd: sys, target: "/sys"})
	}
	terminals, err := newFilesystem("devpts", unix.MOUNT_ATTR_NOEXEC, "ptmxmode=0666", "mode=0620", "max=256")
	if err != nil {
		return err
	}
	s.pending = append(s.pending, mount{fd: terminals, target: "/dev/pts"})
	return nil
}

// stage takes hold of the rest that the sandbox needs from the host, and moves into the staging directory.
func (s *sandbox) stage() error {
	for _, tree := range s.Trees[len(s.trees):] {
		fd, err := tree.Open()
		if err != nil {
			return err
		}
		s.trees = append(s.trees, fd)
	}
	for _, bind := range s.Binds {
		s.pending = append(s.pending, mount{s.trees[bind.Tree], bind.Target, bind.Seed})
	}
	stage, err := newFilesystem("tmpfs", plain, "mode=0755", "size="+strconv.FormatInt(s.ShmBytes, 10))
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Fchdir(stage), attach(stage, stageDir)); err != nil {
		return err
	}
	return errors.Join(s.stageDev(), s.stageCgroups())
}

func (s *sandbox) stageDev() error {
	var errs []error
	for _, dir := range []string{"dev", "dev/pts", "dev/shm", emptyDir[1:], "shm"} {
		errs = append(errs, unix.Mkdir(dir, 0o755))
	}
	for _, name := range devices {
		errs = append(errs, unix.Mknod("dev/"+name, unix.S_IFREG, 0))
	}
	for name, target := range deviceLinks {
		errs = append(errs, unix.Symlink(target, "dev/"+name))
	}
	return errors.Join(append(errs, unix.Chmod("shm", 0o1777), s.show("dev", "/dev", readOnly), s.show("shm", "/dev/shm", plain))...)
}

func (s *sandbox) stageCgroups() error {
	errs := []error{unix.Mkdir("cgroup", 0o755)}
	for _, bind := range s.Cgroups {
		s.pending = append(s.pending, mount{fd: s.trees[bind.Tree], target: path.Join(cgroupDir, bind.Target)})
		if bind.Target == "" { // the unified hierarchy takes the whole directory
			return nil
		}
		errs = append(errs, unix.Mkdir("cgroup/"+bind.Target, 0o755))
		if first, second, joint := strings.Cut(bind.Target, ","); joint {
			errs = append(errs, unix.Symlink(bind.Target, "cgroup/"+first), unix.Symlink(bind.Target, "cgroup/"+second))
		}
	}
	return errors.Join(append(errs, s.show("cgroup", cgroupDir, readOnly))...)
}

// stackOverlays mounts the root at "root" in the staging directory. Layers go
// by short relative names, so that the options of a deep image fit in one page.
func (s *sandbox) stackOverlays() error {
	var errs []error
	staged := map[int]bool{}
	name := func(place Place) string {
		dir := strconv.Itoa(place.Tree)
		if !staged[place.Tree] {
			staged[place.Tree] = true
			errs = append(errs, unix.Mkdir(dir, 0o755), attach(s.trees[place.Tree], dir))
		}
		return path.Join(dir, place.Dir)
	}
	for i, overlay := range s.Overlays {
		var lower []string
		for _, place := range overlay.Lower {
			lower = append(lower, name(place))
		}
		options := "userxattr,lowerdir=" + strings.Join(lower, ":")
		if overlay.Upper != "" {
			options += ",upperdir=" + name(Place{s.Layer, overlay.Upper}) + ",workdir=" + name(Place{s.Layer, overlay.Work})
			if overlay.Volatile {
				options += ",volatile"
			}
		}
		dir := "root"
		if i > 0 {
			dir += strconv.Itoa(i)
		}
		err := errors.Join(append(errs, unix.Mkdir(dir, 0o755))...)
		if err == nil {
			err = os.NewSyscallError("overlay on "+overlay.Target, unix.Mount("overlay", dir, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options))
		}
		if err == nil && i > 0 {
			err = s.show(dir, overlay.Target, plain)
		}
		if err != nil {
			return err
		}
	}
	var err error
	s.layer, err = os.Open(name(Place{Tree: s.Layer}))
	return err
}

// enterRoot leaves the host's files behind, and only then follows paths of the
// image: whatever its symlinks say, they lead nowhere else. /proc comes last,
// since its links would lead to the detached mounts.
func (s *sandbox) enterRoot() error {
	if err := unix.Chdir("root"); err != nil {
		return err
	}
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("detach the host's root", err)
	}
	slices.SortStableFunc(s.pending, func(a, b mount) int { return cmp.Compare(len(a.target), len(b.target)) })
	for _, m := range s.pending {
		if err := m.place(); err != nil {
			return err
		}
	}
	return attach(s.proc, "/proc")
}

func (m mount) place() error {
	if err := m.makeTarget(); err != nil {
		return fmt.Errorf("make the mount point %s: %w", m.target, err)
	}
	if !m.seed {
		return attach(m.fd, m.target)
	}
	image, err := os.OpenRoot(m.target)
	if err != nil {
		return err
	}
	defer image.Close()
	if err := attach(m.fd, m.target); err != nil {
		return err
	}
	return CopyDir(image, ".", m.target)
}

// makeTarget makes sure that the mount point exists and that any user can walk to it.
func (m mount) makeTarget() error {
	var stat unix.Stat_t
	for dir := path.Dir(m.target); dir != "/"; dir = path.Dir(dir) {
		if unix.Stat(dir, &stat) == nil && stat.Mode&0o001 == 0 {
			_ = unix.Chmod(dir, stat.Mode&0o7777|0o011) // fails inside a read-only mount
		}
	}
	if unix.Stat(m.target, &stat) == nil {
		return nil
	}
	if err := errors.Join(unix.Fstat(m.fd, &stat), os.MkdirAll(path.Dir(m.target), 0o755)); err != nil {
		return err
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		return unix.Mkdir(m.target, 0o755)
	}
	return unix.Mknod(m.target, unix.S_IFREG|0o644, 0)
}

// Docker hides and protects the same parts of /proc and /sys.
var (
	kernelMasks = []string{
		"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
		"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware",
	}
	kernelSettings = []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"}
)

func (s *sandbox) maskPaths() error {
	for _, target := range slices.Concat(kernelMasks, s.Masks) {
		if err := cover(target, true); err != nil {
			return err
		}
	}
	for _, target := range kernelSettings {
		if err := cover(target, false); err != nil {
			return err
		}
	}
	return nil
}

// cover makes a path read-only, if it can be reached, and with hide also empty.
func cover(target string, hide bool) error {
	var stat unix.Stat_t
	if err := unix.Stat(target, &stat); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
		return nil
	}
	source := target
	switch {
	case hide && stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		source = emptyDir
	case hide:
		source = "/dev/null"
	}
	fd, err := clone(source, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_RDONLY)
	if err != nil {
		return err
	}
	return attach(fd, target)
}
