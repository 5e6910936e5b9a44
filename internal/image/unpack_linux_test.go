package image

import (
	"archive/tar"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	it "github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/imageref"
	"github.com/airlock-run/airlock/internal/testenv"
)

func saved(t *testing.T, layers ...v1.Layer) imageref.Ref {
	return testenv.Must(imageref.Parse(it.Save(t, build(t, layers...))))
}

// inOverlay runs a script in a private mount of img's layers.
func inOverlay(t *testing.T, img Image, rootless bool, script string) string {
	t.Helper()
	unshare, options := []string{"--mount"}, "lowerdir="+strings.Join(img.Layers, ":")
	if rootless {
		unshare, options = append(unshare, "--map-root-user"), options+",userxattr"
	}
	mount := `mount -t overlay -o "$1" overlay "$2" && cd "$2" && `
	output, err := exec.Command(testenv.Program(t, "unshare"), append(unshare, "sh", "-c", mount+script, "sh", options, t.TempDir())...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

func TestLayersStackAsAnOverlay(t *testing.T) {
	r, s := newRegistry(t), openStore(t, Options{})
	file := func(name string) it.Entry { return it.File(name, 0o644, name) }
	ref := r.push(t, "app", build(t,
		compressed(t, compression.GZip, file("gone"), file("kept"), file("opaque/old"), file("before/old"), file("after/old"), file("merged/old")),
		compressed(t, compression.ZStd,
			file(".wh.gone"), file("opaque/new"), file("opaque/.wh..wh..opq"), file("merged/new"),
			file(".wh.before"), it.Dir("before", 0o755), file("before/new"), file("after/new"), file(".wh.after"),
			it.Dir("closed", 0o555), file("closed/file"), it.Hardlink("link", "closed/file"), it.Symlink("abs", "/closed"), file("abs/through"),
			it.Dir("twice", 0o755), file("twice/old"), file("twice"))))
	img := testenv.Must(s.Resolve(t.Context(), ref, nil))
	const want = "./abs ./after/new ./before/new ./closed/file ./closed/through ./kept ./link ./merged/new ./merged/old ./opaque/new ./twice 2 1700000000 1700000000"
	for _, rootless := range []bool{true, os.Geteuid() != 0} {
		if got := inOverlay(t, img, rootless, `find . ! -type d | sort; stat -c '%h %Y' link; stat -c %Y closed`); got != want {
			t.Errorf("rootless %t:\n got %s\nwant %s", rootless, got, want)
		}
	}
	testenv.Check(t, s.Remove(img.ID))
	wantOnDisk(t, s, 0)
}

func TestAsOrdinaryUser(t *testing.T) {
	testenv.RerunAsUser(t, nil, "TestLayersStackAsAnOverlay", "TestLayerCannotReachOutside", "TestLocalImages")
}

func TestOwnersShiftAndPrivilegesGo(t *testing.T) {
	testenv.Root(t)
	s := openStore(t, Options{IDs: IDRange{Base: 200000, Count: 65536}})
	program, unmapped := it.File("bin/su", 0o6755, "x"), it.File("unmapped", 0o600, "x")
	program.Uid, program.Gid, unmapped.Uid = 5, 6, 1<<20
	program.PAXRecords = map[string]string{"SCHILY.xattr.user.overlay.redirect": "/etc"}
	device := it.Entry{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3}
	dir := testenv.Must(s.Resolve(t.Context(), saved(t, it.Layer(t, program, unmapped, device, it.Dir("tmp", 0o1777))), nil)).Layers[0]
	for name, want := range map[string]string{
		".": "200000:200000 755", "bin": "200000:200000 755", "bin/su": "200005:200006 755", "unmapped": "200000:200000 600", "tmp": "200000:200000 1777",
	} {
		stat := testenv.Must(os.Stat(filepath.Join(dir, name))).Sys().(*syscall.Stat_t)
		if got := fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o7777); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	if _, err := os.Lstat(dir + "/null"); err == nil {
		t.Error("a device was made")
	}
	if size, _ := unix.Listxattr(dir+"/bin/su", nil); size > 0 {
		t.Error("an attribute was copied")
	}
}

func TestLayerCannotReachOutside(t *testing.T) {
	outside := t.TempDir()
	victim := filepath.Join(outside, "victim")
	testenv.Check(t, os.WriteFile(victim, []byte("safe"), 0o600))
	before := testenv.Must(os.Stat(victim)).Sys().(*syscall.Stat_t)
	climb := strings.Repeat("../", 20)
	for name, c := range map[string]struct {
		refused bool
		entries []it.Entry
	}{
		"dot-dot":            {true, []it.Entry{it.File(climb+victim, 0o777, "x")}},
		"absolute":           {false, []it.Entry{it.File(victim, 0o777, "x")}},
		"absolute link":      {true, []it.Entry{it.Symlink("l", outside), it.File("l/victim", 0o777, "x")}},
		"relative link":      {true, []it.Entry{it.Symlink("l", climb+outside), it.File("l/victim", 0o777, "x")}},
		"file over link":     {false, []it.Entry{it.Symlink("l", victim), it.File("l", 0o777, "x")}},
		"dir over link":      {false, []it.Entry{it.Symlink("l", outside), it.Dir("l", 0o777), it.File("l/victim", 0o777, "x")}},
		"hard link":          {true, []it.Entry{it.Hardlink("h", climb+victim)}},
		"hard link via link": {true, []it.Entry{it.Symlink("l", outside), it.Hardlink("h", "l/victim")}},
		"hard link to link":  {false, []it.Entry{it.Symlink("l", victim), it.Hardlink("h", "l")}},
		"whiteout via link":  {true, []it.Entry{it.Symlink("l", outside), it.File("l/.wh.victim", 0, "")}},
		"whiteout of parent": {true, []it.Entry{it.File(".wh...", 0, "")}},
		"loop":               {true, []it.Entry{it.Symlink("l", "l"), it.File("l/x", 0o777, "x")}},
	} {
		_, err := openStore(t, Options{}).Resolve(t.Context(), saved(t, it.Layer(t, c.entries...)), nil)
		if c.refused && !fault.Is(err, fault.Invalid) || !c.refused && err != nil {
			t.Errorf("%s: %v", name, err)
		}
		after := testenv.Must(os.Stat(victim)).Sys().(*syscall.Stat_t)
		if after.Ctim != before.Ctim || after.Ino != before.Ino || after.Mode != before.Mode || len(testenv.Must(os.ReadDir(outside))) != 1 {
			t.Fatalf("%s changed a file outside the layer", name)
		}
	}
}

func TestBombsAreBounded(t *testing.T) {
	var empties []it.Entry
	for i := range 300 {
		empties = append(empties, it.File(fmt.Sprint(i), 0o644, ""))
	}
	half := func(name string) v1.Layer { return it.Layer(t, it.File(name, 0o644, strings.Repeat("0", 600<<10))) }
	for name, layers := range map[string][]v1.Layer{
		"big file":    {compressed(t, compression.GZip, it.File("zeros", 0o644, strings.Repeat("0", 2<<20)))},
		"many files":  {it.Layer(t, empties...)},
		"deep path":   {it.Layer(t, it.File(strings.Repeat("d/", 300)+"f", 0o644, ""))},
		"padding":     {static.NewLayer(make([]byte, 2<<20), types.DockerUncompressedLayer)},
		"many layers": {half("a"), half("b")},
	} {
		t.Run(name, func(t *testing.T) {
			wantFault(t, openStore(t, Options{MaxImage: 1 << 20}), saved(t, layers...), fault.TooLarge, "image_store.max_image")
		})
	}
}

func TestMachineImagesRun(t *testing.T) {
	testenv.Root(t)
	s := openStore(t, Options{})
	for ref, command := range map[string][]string{
		it.Busybox(t): {"/bin/sh", "-c", "ls /bin/cat"},
		it.Bare(t):    {"/app/busybox", "true"},
		it.Glibc(t):   {"/bin/bash", "-ec", "touch /tmp/x; curl --version; dpkg -l; python3 -c 'import ssl, asyncio, json'; whoami"},
	} {
		img := testenv.Must(s.Resolve(t.Context(), testenv.Must(imageref.Parse(ref)), nil))
		cmd := &exec.Cmd{Path: command[0], Args: command, Env: img.Env, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Chroot: img.Layers[0]}}
		if output, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("%q: %v\n%s", command, err, output)
		}
	}
}
