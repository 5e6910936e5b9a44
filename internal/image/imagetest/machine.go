//go:build linux

package imagetest

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/airlock-run/airlock/internal/testenv"
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Busybox returns the reference of an image with busybox's applets and
// IMAGE=busybox in its environment. extra, if any, becomes a second layer.
func Busybox(t testing.TB, extra ...Entry) string {
	t.Helper()
	busybox := testenv.Program(t, "busybox")
	applets, err := exec.Command(busybox, "--list").Output()
	testenv.Check(t, err)
	entries := append(skeleton(), Dir("bin", 0o755), File("bin/busybox", 0o755, staticBusybox(t)))
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, Symlink("bin/"+applet, "busybox"))
		}
	}
	return save(t, v1.Config{Env: []string{defaultPath, "IMAGE=busybox"}, Cmd: []string{"sh"}}, entries, extra)
}

// Bare returns the reference of an image that holds only /app/busybox: no shell
// on PATH, passwd, /etc or /tmp. Its ENTRYPOINT and HEALTHCHECK fail, its USER
// and WORKDIR do not exist, it declares a VOLUME, and it sets IMAGE=bare.
func Bare(t testing.TB) string {
	t.Helper()
	fail := []string{"/app/busybox", "false"}
	config := v1.Config{
		Env: []string{"IMAGE=bare"}, Entrypoint: fail, Cmd: []string{"--unknown"}, User: "app", WorkingDir: "/srv/app",
		Healthcheck: &v1.HealthConfig{Test: append([]string{"CMD"}, fail...)}, Volumes: map[string]struct{}{"/app": {}},
	}
	return save(t, config, []Entry{Dir("app", 0o755), File("app/busybox", 0o755, staticBusybox(t))}, nil)
}

// Glibc returns the reference of a small Debian-like image with bash, the common
// GNU tools, git, python3, curl, a dpkg with an empty database, and IMAGE=glibc.
// extra, if any, becomes a second layer.
func Glibc(t testing.TB, extra ...Entry) string {
	t.Helper()
	m := &machine{t: t, entries: skeleton(), copied: map[string]bool{"/": true, "/etc": true}}
	var programs []string
	for program := range strings.FieldsSeq(`sh bash git python3 curl dpkg dpkg-deb dpkg-split dpkg-query tar gzip diff grep sed find xargs
		basename cat chmod chown cp cut date dd dirname du echo env false head id kill ln ls mkdir mkfifo mktemp mount mv nproc od printenv printf pwd readlink
		rm rmdir seq setsid sha256sum sleep sort stat stty tac tail tee test timeout touch tr true tty uname unshare wc whoami yes`) {
		programs = append(programs, "/usr/bin/"+program)
	}
	programs = append(programs, "/sbin/ldconfig", "/sbin/start-stop-daemon", "/bin/sh", "/bin/bash",
		"/usr/lib/git-core/git", "/usr/lib/git-core/git-upload-pack", "/usr/lib/git-core/git-remote-http", "/usr/lib/git-core/git-remote-https")
	for _, path := range programs {
		m.copy(path)
	}
	python, err := filepath.EvalSymlinks("/usr/bin/python3")
	testenv.Check(t, err)
	programs = append(programs, m.copyTree("/usr/lib/"+filepath.Base(python))...)
	m.copyTree("/usr/share/git-core/templates")
	m.copyTree("/usr/share/dpkg")
	libraries, _ := exec.Command("ldd", programs...).Output() // it fails for the static ones
	for _, match := range regexp.MustCompile(`(/\S+) \(0x`).FindAllSubmatch(libraries, -1) {
		m.copy(string(match[1]))
	}
	for _, dir := range []string{"usr/local", "usr/local/bin", "var", "var/log", "var/lib", "var/lib/dpkg", "var/lib/dpkg/info", "var/lib/dpkg/updates"} {
		m.entries = append(m.entries, Dir(dir, 0o755))
	}
	m.entries = append(m.entries, File("var/lib/dpkg/status", 0o644, ""))
	return save(t, v1.Config{Env: []string{defaultPath, "IMAGE=glibc"}, Cmd: []string{"bash"}}, m.entries, extra)
}

func save(t testing.TB, config v1.Config, base, extra []Entry) string {
	t.Helper()
	layers := []v1.Layer{Layer(t, base...)}
	if len(extra) > 0 {
		layers = append(layers, Layer(t, extra...))
	}
	return Save(t, Build(t, config, layers...))
}

func skeleton() []Entry {
	return []Entry{
		Dir("etc", 0o755), Dir("tmp", 0o1777), Dir("root", 0o700),
		File("etc/passwd", 0o644, "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
		File("etc/group", 0o644, "root:x:0:\nnogroup:x:65534:\n"),
	}
}

func staticBusybox(t testing.TB) string {
	t.Helper()
	path := testenv.Program(t, "busybox")
	if exec.Command("ldd", path).Run() == nil {
		testenv.Missing(t, "a static busybox")
	}
	content, err := os.ReadFile(path)
	testenv.Check(t, err)
	return string(content)
}

// machine copies this machine's files into a layer, at their own paths.
type machine struct {
	t       testing.TB
	entries []Entry
	copied  map[string]bool
}

// copy adds path with the directories and links that lead to it, and what it links to.
func (m *machine) copy(path string) {
	if m.copied[path] {
		return
	}
	m.copy(filepath.Dir(path))
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	testenv.Check(m.t, err)
	if path = filepath.Join(parent, filepath.Base(path)); m.copied[path] {
		return
	}
	m.copied[path] = true
	info, err := os.Lstat(path)
	if err != nil {
		testenv.Missing(m.t, "%s", path)
	}
	switch {
	case info.IsDir():
		m.entries = append(m.entries, Dir(path[1:], 0o755))
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		testenv.Check(m.t, err)
		m.entries = append(m.entries, Symlink(path[1:], target))
		if !filepath.IsAbs(target) {
			target = filepath.Join(parent, target)
		}
		if _, err := os.Stat(target); err == nil {
			m.copy(target)
		}
	default:
		content, err := os.ReadFile(path)
		testenv.Check(m.t, err)
		entry := File(path[1:], int64(info.Mode().Perm()), string(content))
		entry.ModTime = info.ModTime()
		m.entries = append(m.entries, entry)
	}
}

// copyTree adds a directory without its bulky parts, and returns the shared objects in it.
func (m *machine) copyTree(root string) (objects []string) {
	bulky := []string{"__pycache__", "test", "distutils", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "tkinter"}
	testenv.Check(m.t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() && (slices.Contains(bulky, entry.Name()) || strings.HasPrefix(entry.Name(), "config-")) {
			return fs.SkipDir
		}
		m.copy(path)
		if strings.HasSuffix(path, ".so") {
			objects = append(objects, path)
		}
		return nil
	}))
	return objects
}
