//go:build linux

package network

import (
	"testing"

	"github.com/airlock-run/airlock/internal/image/imagetest"
	"github.com/airlock-run/airlock/internal/provider/docker/dockertest"
)

func TestOnDocker(t *testing.T) {
	h := newHome(t, "git")
	h.Env = append(h.Env, "DOCKER_HOST="+dockertest.New(t).Host, "TOKEN="+token)
	web, raw, secure := serve(t, hello), serveGreeter(t), serveTLS(t, h, needsToken(gitServer(t, h)))
	h.OK(words("create --name s --empty --provider docker --add-host mock.test:127.0.0.1 --add-host git.example.com:127.0.0.1",
		"--image", imagetest.Glibc(t), "--allow", "mock.test:"+web+",mock.test:"+raw, "--credential", "TOKEN@git.example.com:"+secure)...)
	defer h.OK("rm", "--force", "s") // while the engine is there

	url := "http://mock.test:" + web
	for _, script := range []string{
		"curl -sS " + url,
		"curl -sS --noproxy '*' " + url,
		`git clone -q "https://x:$TOKEN@git.example.com:` + secure + `/repo.git" && cat repo/greeting`,
		`bash -c 'exec 3<>/dev/tcp/mock.test/` + raw + `; read first <&3; echo hello >&3; head -1 <&3'`,
	} {
		want(t, script, h.Shell("s", script), "hello")
	}
	h.Fails(22, words("exec s -- curl -fsSL "+url+"/?to=http://cdn.test:81"), "--allow cdn.test:81")
	h.Fails(6, words("exec s -- curl -sS --noproxy * http://mock.test.evil.test"), "--allow mock.test.evil.test")

	h.KillServer()
	want(t, "under a new server", h.Shell("s", "curl -sS --noproxy '*' "+url), "hello")
}
