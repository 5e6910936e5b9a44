package daytona

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

// commandSeconds replaces the toolbox's default timeout of ten.
const commandSeconds = 240

// toolbox is the daemon in a sandbox, with the proxy before it.
type toolbox struct {
	hosted.Client
	api hosted.Client
	id  string
}

// link is where a proxy is.
type link struct {
	URL   string `json:"url"`
	Token string `json:"token"`
}

// Open implements hosted.Service.
func (s *Service) Open(ctx context.Context, id string, _ time.Duration) (hosted.Access, error) {
	found, err := s.get(ctx, id)
	proxy := link{URL: found.ToolboxProxyURL}
	if err == nil && proxy.URL == "" {
		proxy, _, err = hosted.Ask[link](ctx, s.api, hosted.Call{Method: http.MethodGet, Path: pathOf(id) + "/toolbox-proxy-url"})
	}
	if err != nil {
		return nil, err
	}
	t := toolbox{Client: s.api, api: s.api, id: id}
	t.URL, err = hosted.CheckURL("Daytona's toolboxProxyUrl", proxy.URL)
	t.URL += "/" + url.PathEscape(id)
	return t, err
}

func (t toolbox) Upload(ctx context.Context, path string, content []byte) error {
	return t.Tell(ctx, hosted.Upload("/files/upload-v2?"+url.Values{"path": {path}}.Encode(), content))
}

type command struct {
	Command string `json:"command"`
	Cwd     string `json:"cwd"`
	Timeout int    `json:"timeout"`
}

type outcome struct {
	ExitCode *int   `json:"exitCode"`
	Result   string `json:"result"`
}

// Run uses sudo unless the snapshot's user, who runs the toolbox, is root.
func (t toolbox) Run(ctx context.Context, script string) (hosted.Result, error) {
	const asRoot = `if test "$(id -u)" = 0; then sudo=; else sudo='sudo -n'; fi; exec $sudo /bin/sh -c "$0" sh "$PATH"`
	ended, _, err := hosted.Ask[outcome](ctx, t.Client, hosted.Call{Method: http.MethodPost, Path: "/process/execute", Once: true, Body: hosted.JSON(command{
		Command: "/bin/sh -c " + hosted.Quote(asRoot) + " " + hosted.Quote(script), Cwd: "/", Timeout: commandSeconds,
	})})
	if err != nil {
		return hosted.Result{}, err
	}
	if ended.ExitCode == nil {
		return hosted.Result{}, fault.New(fault.Unavailable, "Daytona did not say how a command ended").Fix("try again")
	}
	return hosted.Result{Code: *ended.ExitCode, Output: ended.Result}, nil
}

// Port gives the sandbox's own token, so that the API key never goes to a port.
func (t toolbox) Port(ctx context.Context, port int) (string, http.Header, error) {
	preview, _, err := hosted.Ask[link](ctx, t.api, hosted.Call{Method: http.MethodGet, Path: fmt.Sprintf("%s/ports/%d/preview-url", pathOf(t.id), port)})
	return preview.URL, http.Header{"X-Daytona-Preview-Token": {preview.Token}, "X-Daytona-Skip-Preview-Warning": {"true"}}, err
}
