package pod

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"

	"github.com/airlock-run/airlock/internal/guest/boot"
)

// install makes the directories too: those that the kubelet makes belong to root.
func install(etc []string) error {
	dir := path.Join(ScratchDir, GuestPart)
	err := errors.Join(makeDir(dir, 0o755), copyProgram(path.Join(dir, Program)))
	for _, part := range TempParts {
		err = errors.Join(err, makeDir(path.Join(ScratchDir, part[0]), 0o777|fs.ModeSticky))
	}
	for _, file := range etc {
		name, encoded, _ := strings.Cut(file, "=")
		content, decodeErr := base64.StdEncoding.DecodeString(encoded)
		err = errors.Join(err, decodeErr, os.WriteFile(path.Join(dir, name), content, 0o644))
	}
	if _, missing := os.Stat(VolumeDir); err != nil || missing != nil {
		return err
	}
	return seed(VolumeDir, nil)
}

// makeDir sets the mode outright, which drops the setgid bit that a pod's fsGroup passes down.
func makeDir(dir string, mode fs.FileMode) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return os.Chmod(dir, mode)
}

func copyProgram(target string) error {
	from, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer from.Close()
	// Whoever runs a file that they cannot read is non-dumpable from the start, so a
	// workload cannot catch the relay before it shields itself.
	to, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o111)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	if err := errors.Join(err, to.Close()); err != nil {
		return err
	}
	// gVisor runs no such file, and the name of a RuntimeClass does not say what is behind it.
	if err = exec.Command(target, "version").Run(); errors.Is(err, fs.ErrPermission) {
		return os.Chmod(target, 0o555)
	}
	return err
}

// seed gives a new volume its directories, and leaves a used one as it is.
func seed(volume string, sources []string) error {
	return errors.Join(makeOnce(path.Join(volume, HomePart), nil), makeOnce(path.Join(volume, WorkspacePart), sources))
}

// makeOnce makes dir appear whole or not at all.
func makeOnce(dir string, sources []string) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := dir + ".new"
	if err := errors.Join(os.RemoveAll(draft), makeDir(draft, 0o755)); err != nil {
		return err
	}
	for _, source := range sources {
		image, err := os.OpenRoot(source)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err == nil {
			err = errors.Join(boot.CopyDir(image, ".", draft), image.Close())
		}
		if err != nil {
			return fmt.Errorf("copy the image's %s as uid %d: %w", source, os.Getuid(), err)
		}
	}
	return os.Rename(draft, dir)
}
