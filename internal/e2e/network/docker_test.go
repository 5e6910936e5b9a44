//go:build linux

package network

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
	"github.com/airlock-run/airlock/internal/testenv"
)

// borrow returns the flags that give a container this machine's Node and Java, and a PATH that has them.
func borrow(t *testing.T) (flags []string, path string) {
	settings, _ := filepath.Glob("/etc/java-*")
	libraries, _ := filepath.Glob("/usr/lib/*-linux-gnu")
	dirs, path := slices.Concat(settings, libraries), "$PATH"
	for _, name := range []string{"node", "java"} {
		program, err := filepath.EvalSymlinks(testenv.Program(t, name))
		if err != nil {
			t.Fatal(err)
		}
		dirs, path = append(dirs, filepath.Dir(filepath.Dir(program))), path+":"+filepath.Dir(program)
	}
	for _, dir := range dirs {
		flags = append(flags, "--mount", dir)
	}
	return flags, path
}

func TestOnDocker(t *testing.T) {
	h := newHome(t, "git")
	h.Env = append(h.Env, "DOCKER_HOST="+dockertest.New(t).Host, "TOKEN="+token)
	web, raw, secure := serve(t, hello), serveGreeter(t), serveTLS(t, h, needsToken(gitServer(t, h)))
	toolchains, path := borrow(t)
	h.OK(append(words("create --name s --empty --provider docker --add-host mock.test:127.0.0.1 --add-host git.example.com:127.0.0.1",
		"--image", imagetest.Glibc(t), "--allow", "mock.test:"+web+",mock.test:"+raw, "--credential", "TOKEN@git.example.com:"+secure), toolchains...)...)
	defer h.OK("rm", "--force", "s") // while the engine is there

	url := "http://mock.test:" + web
	for _, script := range []string{
		"curl -sS " + url,
		"curl -sS --noproxy '*' " + url,
		"curl -sS http://MOCK.test.:" + web,
		"curl -sS --noproxy '*' http://MOCK.test.:" + web,
		`node -e 'fetch("` + url + `").then(r => r.text()).then(console.log)'`,
		"echo '" + javaFetch + "' >/tmp/Fetch.java && java /tmp/Fetch.java " + url,
		`git clone -q "https://x:$TOKEN@git.example.com:` + secure + `/repo.git" && cat repo/greeting`,
		`bash -c 'exec 3<>/dev/tcp/mock.test/` + raw + `; read first <&3; echo hello >&3; head -1 <&3'`,
	} {
		want(t, script, h.Shell("s", "PATH="+path+"; "+script), "hello")
	}
	h.Fails(22, words("exec s -- curl -fsSL "+url+"/?to=http://cdn.test:81"), "--allow cdn.test:81")
	h.Fails(6, words("exec s -- curl -fsSL --noproxy * "+url+"/?to=http://cdn.test:82"), "--allow cdn.test:82")
	h.Fails(22, words("exec s -- curl -fsS http://mock.test:81"), "--allow mock.test:81")
	h.Fails(6, words("exec s -- curl -sS --noproxy * http://mock.test.evil.test"), "--allow mock.test.evil.test")

	h.KillServer()
	want(t, "under a new server", h.Shell("s", "curl -sS --noproxy '*' "+url), "hello")
}
