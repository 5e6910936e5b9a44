//go:build linux

// Package install tests each way of installing Airlock, and the product on a machine with systemd and cgroup v2.
package install

import (
	"bytes"
	"debug/buildinfo"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/testenv"
)

const (
	module   = "github.com/airlock-run/airlock"
	checkout = "../../.."
)

// output runs a command that must succeed, and returns its stdout, trimmed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", cmd.Args, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return output(t, exec.CommandContext(t.Context(), program, args...))
}

func wantTexts(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%.8000s", text, got)
		}
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	testenv.Check(t, err)
	return string(content)
}

// released returns the files of the release under test that match a pattern.
func released(t *testing.T, pattern string) []string {
	t.Helper()
	files := testenv.Must(filepath.Glob(filepath.Join(os.Getenv("AIRLOCK_TEST_DIST"), pattern)))
	if len(files) == 0 {
		testenv.Missing(t, "%s from deploy/release/build, in AIRLOCK_TEST_DIST", pattern)
	}
	return files
}

// unpack returns the directory that an archive holds.
func unpack(t *testing.T, archive string) string {
	t.Helper()
	dir := t.TempDir()
	name, zipped := strings.CutSuffix(filepath.Base(archive), ".zip")
	if zipped {
		run(t, testenv.Program(t, "unzip"), "-q", archive, "-d", dir)
	} else {
		run(t, "tar", "-xf", archive, "-C", dir)
	}
	return filepath.Join(dir, strings.TrimSuffix(name, ".tar.gz"))
}

// mainJob takes a project through setup and a command, and brings the change back.
func mainJob(t *testing.T, h *e2e.Home) {
	t.Helper()
	h.Write("notes.txt", "first\n")
	const script = `cat ~/dependency >>notes.txt; id -u; test ! -e "$0"`
	testenv.Same(t, "1000", h.OK("run", "--name", "job", "--setup", "echo second >~/dependency", "--", "sh", "-c", script, h.Project))
	testenv.Same(t, "first\n", read(t, h.Project, "notes.txt"))
	wantTexts(t, h.OK("diff", "job"), "+second")
	h.OK("apply", "job")
	testenv.Same(t, "first\nsecond\n", read(t, h.Project, "notes.txt"))
}

func TestMainJob(t *testing.T) {
	h := e2e.New(t)
	wantTexts(t, h.OK("doctor"), "native works")
	mainJob(t, h)
}

// tryInstallation runs the main job with the programs in dir, as root and as an ordinary user.
func tryInstallation(t *testing.T, dir, version string) {
	t.Helper()
	h := e2e.New(t)
	h.Program = filepath.Join(dir, "airlock")
	testenv.Same(t, "airlock "+version+" linux/"+runtime.GOARCH, h.OK("version"))
	mainJob(t, h)
	testenv.RerunAsUser(t, []string{h.Program, h.Program + "-guest"}, "TestMainJob")
}

func TestArchive(t *testing.T) {
	t.Parallel()
	archive := released(t, "airlock_*_linux_"+runtime.GOARCH+".tar.gz")[0]
	tryInstallation(t, unpack(t, archive), "v"+strings.Split(filepath.Base(archive), "_")[1])
}

// The module's URL leads git to a local repository, and its libraries come from this machine's module cache.
func TestGoInstall(t *testing.T) {
	t.Parallel()
	released(t, "SHA256SUMS") // too slow for every run, so it goes with a release
	dir := t.TempDir()
	repository := filepath.Join(dir, "airlock.git")
	run(t, testenv.Program(t, "git"), "init", "--quiet", "--bare", repository)
	for _, args := range [][]string{{"add", "--all"}, {"commit", "--quiet", "--message", "Release"}, {"tag", "v0.1.0"}} {
		git := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
		git.Dir, git.Env = checkout, append(os.Environ(), "GIT_DIR="+repository, "GIT_WORK_TREE=.", "GIT_CONFIG_GLOBAL="+os.DevNull)
		output(t, git)
	}

	install := exec.CommandContext(t.Context(), "go", "install", "-modcacherw", module+"/cmd/...@latest")
	install.Dir, install.Env = dir, append(os.Environ(),
		"CGO_ENABLED=0", "GOBIN="+filepath.Join(dir, "bin"), "GOMODCACHE="+filepath.Join(dir, "modules"),
		"GOPROXY=file://"+run(t, "go", "env", "GOMODCACHE")+"/cache/download", "GONOPROXY="+module, "GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	output(t, install)
	testenv.Same(t, "airlock\nairlock-guest", run(t, "ls", filepath.Join(dir, "bin")))
	tryInstallation(t, filepath.Join(dir, "bin"), "v0.1.0")
}

// For platforms that cannot run here, this is the only check.
func TestContents(t *testing.T) {
	t.Parallel()
	check := exec.Command("sha256sum", "--check", "SHA256SUMS")
	check.Dir = filepath.Dir(released(t, "SHA256SUMS")[0])
	sums := output(t, check)

	for _, archive := range released(t, "airlock_*_*_*") {
		name := filepath.Base(archive)
		t.Run(name, func(t *testing.T) {
			wantTexts(t, sums, name+": OK")
			dir := unpack(t, archive)
			parts := strings.Split(filepath.Base(dir), "_")
			version, system, arch := parts[1], parts[2], parts[3]
			programs := map[string]string{"airlock": system, "airlock-guest": "linux"}
			if system == "windows" {
				programs = map[string]string{"airlock.exe": system}
			}
			wantTexts(t, read(t, dir, "LICENSE"), "Apache License")
			notices := read(t, dir, "THIRD-PARTY-NOTICES")
			for program, system := range programs {
				info, err := buildinfo.ReadFile(filepath.Join(dir, program))
				testenv.Check(t, err)
				wantTexts(t, info.String(), "\tGOOS="+system+"\n", "\tGOARCH="+arch+"\n", "\tCGO_ENABLED=0\n")
				wantTexts(t, notices, "==== Go "+info.GoVersion)
				for _, library := range info.Deps {
					wantTexts(t, notices, "==== "+library.Path+" "+library.Version)
				}
			}
			if system == "linux" {
				deb := filepath.Join(check.Dir, "airlock_"+version+"_"+arch+".deb")
				testenv.Same(t, arch, run(t, testenv.Program(t, "dpkg-deb"), "--field", deb, "Architecture"))
				run(t, "dpkg-deb", "--extract", deb, filepath.Join(dir, "deb"))
				for program := range programs {
					run(t, "cmp", filepath.Join(dir, program), filepath.Join(dir, "deb/usr/bin", program))
				}
			}
		})
	}
}
