//go:build linux

package storage_test

import (
	"bytes"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/testenv"
)

func TestARepositoryIsClonedInTheSandbox(t *testing.T) {
	const token = "clone-token-5f2a91"
	h, program := e2e.New(t), testenv.Program(t, "git")
	git := func(args ...string) string {
		return strings.TrimSpace(string(testenv.Must(exec.Command(program, append([]string{"-C", h.Project, "-c", "user.name=t", "-c", "user.email=t@t"}, args...)...).Output())))
	}
	commit := func(content string) string {
		h.Write("file", content)
		git("add", ".")
		git("commit", "-m", content)
		return git("rev-parse", "HEAD")
	}
	git("init", "-b", "main")
	first := commit("first")
	git("tag", "v1")
	git("checkout", "-b", "feature/x")
	branch := commit("branch")
	git("checkout", "main")
	tip := commit("tip")

	backend := &cgi.Handler{Path: program, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + filepath.Dir(h.Project), "GIT_HTTP_EXPORT_ALL=1"}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "git.test", 1)
	create := func(ref string, flags ...string) []string {
		return append([]string{"create", "--repo", "http://me:" + token + "@" + host + "/project" + ref, "--add-host", "git.test:127.0.0.1", "--setup-allow", host}, flags...)
	}

	for ref, want := range map[string][2]string{
		"": {tip, "tip main"}, "@feature/x": {branch, "branch feature/x"}, "@v1": {first, "first"}, "@" + first[:10]: {first, "first"},
	} {
		id := h.OK(create(ref)...)
		testenv.Same(t, want[0], testenv.Must(h.Client().Session(t.Context(), id)).Commit)
		testenv.Same(t, want[1], h.Shell(id, "echo $(cat file) $(git branch --show-current) $(git status --short); echo edit >file"))
		testenv.Same(t, []string{"file"}, changed(t, h.Client(), id))
	}
	h.Fails(api.ExitAirlock, create("@nowhere"), "nowhere")
	h.Fails(0, create("@main", "--setup", "cp file made"), "setup cache miss")
	h.Fails(0, create("@main", "--setup", "cp file made"), "setup cache hit")
	commit("moved")
	testenv.Same(t, "moved", h.Shell(h.OK(create("@main", "--setup", "cp file made")...), "cat made"))

	testenv.Check(t, filepath.WalkDir(h.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(token)) {
				t.Errorf("%s holds the token", path)
			}
		}
		return nil
	}))
}

func TestAnImagesDirectoryIsTheWorkspace(t *testing.T) {
	h := e2e.New(t)
	image := imagetest.Busybox(t, imagetest.Dir("testbed", 0o755), imagetest.File("testbed/code", 0o644, "image"), imagetest.File("testbed/both", 0o644, "image"),
		imagetest.File("testbed/.gitignore", 0o644, "built\n"), imagetest.File("testbed/built", 0o644, "image"))
	h.Write("both", "project")
	c := h.Client()
	for _, setup := range [][]string{nil, {"cp code made"}, {"cp code made"}} {
		id, _ := create(t, h, c, api.CreateRequest{Image: image, Workdir: "/testbed", Setup: api.Setup{Commands: setup}})
		testenv.Same(t, "/testbed image project image", h.Shell(id, "echo $PWD $(cat code) $(cat both) $(cat built); echo agent >built; rm code"))
		testenv.Same(t, []string{"code"}, changed(t, c, id))
		testenv.Same(t, "agent", h.Shell(testenv.Must(c.Fork(t.Context(), id, api.ForkRequest{})).ID, "test ! -e code && cat built"))
	}
}
