package link_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/guesttest"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/testenv"
)

func readFile(t *testing.T, guest *link.Guest, path string, offset, length int64) ([]byte, error) {
	file, err := guest.ReadFile(t.Context(), path, offset, length)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

func TestFilesSurviveTheTrip(t *testing.T) {
	t.Parallel()
	guest, ctx := guesttest.Start(t, nil), t.Context()
	content := make([]byte, 8<<20)
	testenv.Must(rand.NewChaCha8([32]byte{}).Read(content))
	testenv.Check(t, guest.WriteFile(ctx, "a/b/file", 0o750, strings.NewReader("")))
	testenv.Check(t, guest.Symlink(ctx, "../a/b/file", "c/link"))
	testenv.Check(t, guest.WriteFile(ctx, "c/link", 0, bytes.NewReader(content)))
	for _, part := range []struct{ offset, length, from, to int64 }{{0, 0, 0, 8 << 20}, {5, 10, 5, 15}, {8<<20 - 1, 10, 8<<20 - 1, 8 << 20}, {9 << 20, 1, 0, 0}} {
		if got := testenv.Must(readFile(t, guest, "c/link", part.offset, part.length)); !bytes.Equal(got, content[part.from:part.to]) {
			t.Errorf("%+v: got %d other bytes", part, len(got))
		}
	}
	if info := testenv.Must(guest.Stat(ctx, "c/link", true)); info.Type != api.FileRegular || info.Mode != 0o750 || info.Size != 8<<20 {
		t.Errorf("the file is %+v", info)
	}
	if info := testenv.Must(guest.Stat(ctx, "c/link", false)); info.Type != api.FileSymlink || info.Target != "../a/b/file" {
		t.Errorf("the link is %+v", info)
	}

	testenv.Check(t, guest.Rename(ctx, "a/b", "d/e"))
	testenv.Check(t, guest.Mkdir(ctx, "f/g/"))
	testenv.Check(t, guest.Mkdir(ctx, "f"))
	shell(t, guest, "ln -s ../d f/out; chmod 0 f/g; chmod 500 f")
	testenv.Check(t, guest.Remove(ctx, "f", true))
	testenv.Check(t, guest.Remove(ctx, "a", false))
	var names []string
	for _, info := range append(testenv.Must(guest.List(ctx, ".")), testenv.Must(guest.List(ctx, "d/e"))...) {
		names = append(names, filepath.Base(info.Path))
	}
	if diff := cmp.Diff([]string{"c", "d", "file"}, names); diff != "" {
		t.Error(diff)
	}
}

func TestCutOffWriteLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	guest := process.Connect(t, nil)
	testenv.Check(t, guest.WriteFile(t.Context(), "file", 0, strings.NewReader("old")))
	broken := errors.New("broken")
	if err := guest.WriteFile(t.Context(), "file", 0, io.MultiReader(bytes.NewReader(make([]byte, 3<<20)), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	testenv.Eventually(t, "the draft to go", func() bool { return len(testenv.Must(os.ReadDir(process.Workdir))) == 1 })
	wantOutput(t, guest, "cat file", "old")
}

func TestFileErrors(t *testing.T) {
	t.Parallel()
	guest, ctx := guesttest.Start(t, nil), t.Context()
	shell(t, guest, "mkfifo fifo; mkdir -p dir/sub; touch file closed; chmod 0 closed; ln -s loop loop; ln -s /proc/self/environ environ; ln -s /proc/self/root root")
	for path, kind := range map[string]fault.Kind{
		"absent": fault.NotFound, "": fault.Invalid, "fifo": fault.Invalid, "dir": fault.Invalid, "file/below": fault.Invalid,
		"loop": fault.Invalid, "/dev/zero": fault.Invalid, "a\x00": fault.Invalid, "closed": fault.Denied,
		"/proc/self/status": fault.Denied, "environ": fault.Denied, "root/etc/passwd": fault.Denied, "/dev/stdout": fault.Denied,
	} {
		t.Run(path, func(t *testing.T) {
			_, err := readFile(t, guest, path, 0, 0)
			testenv.WantFault(t, err, kind)
		})
	}
	_, err := guest.List(ctx, "/proc")
	testenv.WantFault(t, err, fault.Denied)
	_, err = guest.List(ctx, "fifo")
	testenv.WantFault(t, err, fault.Invalid)
	testenv.WantFault(t, guest.WriteFile(ctx, "environ", 0, strings.NewReader("x")), fault.Denied)
	testenv.WantFault(t, guest.WriteFile(ctx, "fifo", 0, strings.NewReader("x")), fault.Invalid)
	testenv.WantFault(t, guest.Mkdir(ctx, "file"), fault.Exists)
	testenv.WantFault(t, guest.Symlink(ctx, "x", "file"), fault.Exists)
	testenv.WantFault(t, guest.Remove(ctx, "dir", false), fault.Conflict)
	testenv.WantFault(t, guest.Remove(ctx, "absent", true), fault.NotFound)
	testenv.WantFault(t, guest.Remove(ctx, "dir/sub/..", true), fault.Invalid)
	testenv.WantFault(t, guest.Rename(ctx, "absent", "x"), fault.NotFound)
}

func TestFind(t *testing.T) {
	t.Parallel()
	process := guesttest.Launch(t, nil)
	guest := process.Connect(t, nil)
	shell(t, guest, "echo hunter22 >old; sleep 0.1")
	since := testenv.Must(guest.Configure(t.Context(), wire.Settings{})).Now
	shell(t, guest, `echo clean >clean; mkfifo fifo; touch named-hunter22; ln -s to-swordfish link
		mkdir closed; echo hunter22 >closed/file; chmod 0 closed/file closed
		{ head -c 131090 /dev/zero; echo swordfish; } >straddles
		{ head -c 131084 /dev/zero; printf 'swordf\r\nish'; } >wrapped
		truncate -s 100G holes sparse; echo hunter22 >>sparse`)
	request := wire.Find{Dirs: []string{process.Workdir, "absent"}, Needles: [][]byte{[]byte("hunter22"), []byte("swordfish")}}
	for since, want := range map[time.Time]string{
		since: "closed/file link named-hunter22 sparse straddles wrapped",
		{}:    "closed/file link named-hunter22 old sparse straddles wrapped",
	} {
		request.Since = since
		if got := strings.ReplaceAll(strings.Join(testenv.Must(guest.Find(t.Context(), request)), " "), process.Workdir+"/", ""); got != want {
			t.Errorf("since %v: got %q, want %q", since, got, want)
		}
	}
	wantOutput(t, guest, "stat -c %a closed; chmod 700 closed; stat -c %a closed/file", "0\n0\n")
}
