package native_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider"
	"github.com/airlock-run/airlock/internal/provider/providertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestHostImage(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, "")
	s := f.Start(t, f.Spec(t))
	s.Want(t, `find /root /opt /home /var /usr/etc /usr/local/etc -mindepth 1 2>/dev/null | sort`, "/home/user\n/var/run\n/var/tmp")
	s.Want(t, `for name in shadow machine-id ssh ssl/private apt npmrc pip.conf; do test ! -e /etc/$name; done; cut -d: -f1 /etc/passwd`, "root\nuser\nnobody")
	s.Want(t, `touch /var/run/pid; test ! -w /usr/bin; git config user.name || echo Airlock`, "Airlock")
	if bundle := "/etc/ssl/certs/ca-certificates.crt"; exists(bundle) {
		s.Want(t, "grep -m1 BEGIN "+bundle, "-----BEGIN CERTIFICATE-----")
	}
	if os.Geteuid() != 0 && !strings.Contains(f.Image.NoRoot, "--image") {
		t.Errorf("NoRoot is %q, want it to name the way out", f.Image.NoRoot)
	}
}

func TestMounts(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, "")
	home := t.TempDir()
	dir, file, link := filepath.Join(home, ".tools", "v1"), filepath.Join(home, "single file"), filepath.Join(home, "current")
	testenv.Check(t, errors.Join(os.MkdirAll(dir, 0o700), os.Symlink(dir, link), os.WriteFile(filepath.Join(home, "beside"), nil, 0o644),
		os.WriteFile(filepath.Join(dir, "tool"), []byte("#!/bin/sh\necho ran\n"), 0o700), os.WriteFile(file, []byte("read\n"), 0o600)))
	if os.Geteuid() == 0 {
		testenv.Check(t, errors.Join(os.Chown(file, 4321, 4321), os.Chown(home, 4321, 4321), os.Chmod(home, 0o700)))
	}
	spec := f.Spec(t)
	spec.Mounts = []string{dir + "/", file, link}
	s := f.Start(t, spec)
	s.Want(t, fmt.Sprintf(`cd %s; .tools/v1/tool; current/tool; cat 'single file'; test ! -e beside`, home), "ran\nran\nread")
	s.Refuses(t, fmt.Sprintf(`echo x >>'%s'`, file))
	s.Refuses(t, "chmod 777 "+dir)
}

func TestMountsThatAreRefused(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	f := m.fixture(t, "")
	link := filepath.Join(t.TempDir(), "link")
	testenv.Check(t, os.Symlink(m.dir(), link))
	spec := f.Spec(t)
	for path, kind := range map[string]fault.Kind{
		m.home: fault.Denied, filepath.Dir(m.home): fault.Denied, filepath.Join(m.dir(), "volumes"): fault.Denied, link: fault.Denied,
		"/": fault.Invalid, "/proc/self": fault.Invalid, "/dev/null": fault.Invalid, "relative": fault.Invalid, link + "-missing": fault.Invalid,
	} {
		spec.Mounts = []string{path}
		_, err := f.Create(t.Context(), spec)
		providertest.WantFault(t, "mount "+path, err, kind)
	}
	if _, left := f.Listed(t, provider.KindSandbox, spec.Name); left {
		t.Error("a refused sandbox is left")
	}
}

func TestMountsBelowAMountAreReadOnly(t *testing.T) {
	t.Parallel()
	testenv.Root(t)
	if os.Getenv(childVariable) == "" {
		cmd := child(t, "own mounts")
		cmd.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%v\n%s", err, output)
		}
		return
	}
	f, dir := newMachine(t).fixture(t, ""), t.TempDir()
	below := filepath.Join(dir, "below")
	testenv.Check(t, errors.Join(os.Mkdir(below, 0o755), syscall.Mount("tmpfs", below, "tmpfs", 0, "mode=0777")))
	defer func() { testenv.Check(t, syscall.Unmount(below, syscall.MNT_DETACH)) }()
	testenv.Check(t, os.WriteFile(filepath.Join(below, "file"), []byte("shown"), 0o666))
	spec := f.Spec(t)
	spec.Mounts = []string{dir}
	s := f.Start(t, spec)
	s.Want(t, "cat "+below+"/file", "shown")
	s.Refuses(t, "touch "+below+"/new")
}

func TestRootLayerCountsTowardsTheDisk(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, "")
	spec := f.Spec(t)
	spec.Limits.Disk = 8 << 20
	if exit := f.Start(t, spec).Do(t, providertest.Shell(`head -c 20000000 /dev/zero >/run/big`)).Exit; exit.Reason != api.DiskLimit {
		t.Errorf("got %+v, want the disk limit", exit)
	}
}

func TestDeepImage(t *testing.T) {
	t.Parallel()
	layers := []v1.Layer{imagetest.Layer(t, imagetest.Dir("bin", 0o755), imagetest.File("bin/0", 0o644, ""))}
	for i := 1; i < 127; i++ { // Docker's most
		layers = append(layers, imagetest.Layer(t, imagetest.File(fmt.Sprint("bin/", i), 0o644, "")))
	}
	f := newMachine(t).fixture(t, imagetest.Save(t, imagetest.Build(t, v1.Config{}, layers...)))
	if files, err := f.Start(t, f.Spec(t)).List(t.Context(), "/bin"); err != nil || len(files) != len(layers) {
		t.Errorf("/bin has %d files of %d: %v", len(files), len(layers), err)
	}
}

func TestBareImage(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, imagetest.Bare(t))
	script := providertest.Command("/app/busybox", "sh", "-ec", `/app/busybox whoami; echo >/tmp/f >/dev/shm/f >~/f >f`)
	if got := f.Start(t, f.Spec(t)).Output(t, script); got != "user" {
		t.Errorf("whoami printed %q", got)
	}
}

func TestHostileImage(t *testing.T) {
	t.Parallel()
	outside, shown := t.TempDir(), t.TempDir()
	testenv.Check(t, os.Chmod(outside, 0o777))
	links := []imagetest.Entry{imagetest.Symlink("testbed", "/proc/self/fd/6"), imagetest.Symlink("srv", "../../../.."+outside)}
	for _, name := range []string{"workspace", "home", "tmp", "var", "dev", "proc", "sys", "etc", "run"} {
		links = append(links, imagetest.Symlink(name, outside))
	}
	f := newMachine(t).fixture(t, imagetest.Busybox(t, links...))
	spec := f.Spec(t)
	spec.Mounts = []string{shown}
	f.Start(t, spec).Want(t, `whoami; touch f ~/f /tmp/f /var/tmp/f /run/f; test ! -e `+outside, "user")
	spec.Seed = true
	for _, spec.Workdir = range []string{"/testbed", "/testbed/in", "/srv", "/srv/in"} {
		if raw, err := f.Create(t.Context(), spec); err == nil {
			_ = raw.Close()
			t.Errorf("the workdir %s, behind a link that leads out, was accepted", spec.Workdir)
		}
	}
	if entries, err := os.ReadDir(outside); err != nil || len(entries) > 0 {
		t.Errorf("outside the sandbox: %v, %v", entries, err)
	}
}

func TestWorkdirOfTheImage(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, imagetest.Busybox(t, imagetest.Dir("root", 0o700), imagetest.Dir("root/testbed", 0o755),
		imagetest.Dir("root/testbed/src", 0o755), imagetest.File("root/testbed/src/run", 0o700, "#!/bin/sh\necho ran\n"), imagetest.Symlink("root/testbed/link", "src")))
	spec := f.Spec(t)
	spec.Workdir, spec.Seed = "/root/testbed", true
	f.Start(t, spec).Want(t, `pwd; link/run; mv src lib; rm link`, "/root/testbed\nran")
	f.Start(t, spec).Want(t, `ls; rm -r lib`, "lib")
	f.Start(t, spec).Want(t, `ls`, "")
}

func TestCommitWithoutRoot(t *testing.T) {
	t.Parallel()
	f := newMachine(t).fixture(t, "")
	spec, layer, committer := f.Spec(t), f.Name(), f.Provider.(provider.Committer)
	spec.Commit = true
	f.Start(t, spec).Want(t, `echo kept >/run/note`, "")
	providertest.WantFault(t, "Commit while running", committer.Commit(t.Context(), spec.Name, layer, provider.Labels{}), fault.Conflict)
	testenv.Check(t, f.Stop(t.Context(), spec.Name))
	testenv.Check(t, committer.Commit(t.Context(), spec.Name, layer, provider.Labels{}))
	spec.Commit, spec.Layer = false, layer
	f.Start(t, spec).Want(t, `cat /run/note`, "kept")
}

func buildPackage(t *testing.T) *os.File {
	t.Helper()
	dir, deb := t.TempDir(), filepath.Join(t.TempDir(), "greeter.deb")
	for name, content := range map[string]string{
		"DEBIAN/control":          "Package: airlock-greeter\nVersion: 1\nArchitecture: all\nMaintainer: Test <test@example.com>\nDescription: greets\n",
		"DEBIAN/postinst":         "#!/bin/sh -e\necho hello >/etc/greeting\nchown 8:8 /etc/greeting\n",
		"usr/bin/airlock-greeter": "#!/bin/sh\ncat /etc/greeting\n",
	} {
		path := filepath.Join(dir, name)
		testenv.Check(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o755)))
	}
	if output, err := exec.Command(testenv.Program(t, "dpkg-deb"), "--root-owner-group", "-Zgzip", "--build", dir, deb).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	file, err := os.Open(deb)
	testenv.Check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func TestRootInstallsAPackage(t *testing.T) {
	t.Parallel()
	install := func(t *testing.T, f *providertest.Fixture) {
		spec, layer := f.Spec(t), f.Name()
		spec.Root, spec.Commit = true, true
		setup := f.Start(t, spec)
		testenv.Check(t, setup.WriteFile(t.Context(), "/tmp/greeter.deb", 0o644, buildPackage(t)))
		setup.Output(t, providertest.AsRoot(`if command -v apt-get; then apt-get install -y /tmp/greeter.deb; else dpkg -i /tmp/greeter.deb; fi`))
		if f.Image.Host {
			if private := setup.Output(t, providertest.AsRoot(`find /var/lib/dpkg /usr/sbin /usr/local/bin ! -perm -o=r ! -name 'lock*' ! -name Lock`)); private != "" {
				t.Errorf("root sees the host's private files:\n%s", private)
			}
		}
		testenv.Check(t, f.Stop(t.Context(), spec.Name))
		testenv.Check(t, f.Provider.(provider.Committer).Commit(t.Context(), spec.Name, layer, provider.Labels{}))
		spec.Root, spec.Commit, spec.Layer = false, false, layer
		f.Start(t, spec).Want(t, `airlock-greeter; dpkg-query -W airlock-greeter; id -u`, "hello\nairlock-greeter\t1\n1000")
		if exists("/usr/bin/airlock-greeter") {
			t.Error("the package reached the host")
		}
	}
	t.Run("Image", func(t *testing.T) { install(t, newMachine(t).fixture(t, imagetest.Glibc(t))) })
	if os.Geteuid() == 0 {
		t.Run("Host", func(t *testing.T) { install(t, newMachine(t).fixture(t, "host")) })
	}
}
