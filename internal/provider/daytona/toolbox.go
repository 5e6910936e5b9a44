package daytona

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

const (
	commandLimit = 4 * time.Minute
	// waitRound is short enough for a proxy that drops quiet connections.
	waitRound = "30000" // milliseconds
	maxOutput = 1 << 20
)

// toolbox is the daemon in a sandbox, with the proxy before it.
type toolbox struct {
	api     hosted.Client
	id, url string
}

// Open implements hosted.Service.
func (s *Service) Open(ctx context.Context, id string, _ time.Duration) (hosted.Access, error) {
	found, err := s.get(ctx, id)
	if err != nil {
		return nil, err
	}
	// The URL has a place for the id, or else the id follows it.
	address := strings.NewReplacer("{sandboxId}", url.PathEscape(id), "{sandbox_id}", url.PathEscape(id)).Replace(found.ToolboxProxyURL)
	if address == found.ToolboxProxyURL {
		address = strings.TrimSuffix(address, "/") + "/" + url.PathEscape(id)
	}
	address, err = hosted.CheckURL("Daytona's toolbox_proxy_url", address)
	return toolbox{api: s.api, id: id, url: address}, err
}

type grant struct {
	Operations []string `json:"operations"`
	Ports      [0]int   `json:"ports"`
}

// client has a token of this sandbox for one operation, so that the API key never goes to a sandbox.
// Each use gets a new one, since a move of many files may outlast any.
func (t toolbox) client(ctx context.Context, operation string) (hosted.Client, error) {
	minted, _, err := t.api.Ask[struct {
		Token string `json:"access_token"`
	}](ctx, hosted.Call{Method: http.MethodPost, Path: pathOf(t.id) + "/access-token", Body: hosted.JSON(grant{Operations: []string{operation}})})
	return clientOf(t.url, minted.Token), err
}

func (t toolbox) Upload(ctx context.Context, path string, content []byte) error {
	client, err := t.client(ctx, "toolbox:fs")
	if err != nil {
		return err
	}
	return client.Tell(ctx, hosted.Upload("/files/upload?"+url.Values{"path": {path}}.Encode(), content))
}

type command struct {
	Argv     []string `json:"argv"`
	Cwd      string   `json:"cwd"`
	KeepLogs string   `json:"keepLogs"`
}

type exit struct {
	Reason string `json:"reason"`
	Code   *int   `json:"exitCode"`
}

// Run relies on Create, which made root the sandbox's user.
func (t toolbox) Run(ctx context.Context, script string) (hosted.Result, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, commandLimit, fault.New(fault.Unavailable, "a command on Daytona did not end in %s", commandLimit).Fix("try again"))
	defer cancel()
	client, err := t.client(ctx, "toolbox:exec")
	if err != nil {
		return hosted.Result{}, err
	}
	started, _, err := client.Ask[struct{ ID string }](ctx, hosted.Call{Method: http.MethodPost, Path: "/processes", Once: true, Body: hosted.JSON(command{
		Argv: []string{"/bin/sh", "-c", `exec /bin/sh -c "$0" sh "$PATH"`, script}, Cwd: "/", KeepLogs: "on_exit_ttl",
	})})
	process := "/processes/" + url.PathEscape(started.ID)
	const stillRunning = "timed_out" // it is the wait that has
	ended := exit{Reason: stillRunning}
	for err == nil && ended.Reason == stillRunning {
		ended, _, err = client.Ask[exit](ctx, hosted.Call{Method: http.MethodGet, Path: process + "/wait?timeoutMs=" + waitRound})
	}
	if err != nil {
		return hosted.Result{}, err
	}
	if ended.Code == nil {
		return hosted.Result{}, fault.New(fault.Unavailable, "a command on Daytona ended with no exit code: %.80q", ended.Reason).Fix("try again")
	}
	output, err := outputOf(ctx, client, process)
	return hosted.Result{Code: *ended.Code, Output: output}, err
}

type logPage struct {
	Frames []struct {
		Channel string `json:"channel"`
		Data    []byte `json:"data"`
	} `json:"frames"`
	NextCursor string `json:"nextCursor"`
	EOF        bool   `json:"eof"`
	Truncated  bool   `json:"truncatedHead"`
}

func outputOf(ctx context.Context, client hosted.Client, process string) (string, error) {
	var output []byte
	for query := (url.Values{"encoding": {"base64"}}); ; {
		page, _, err := client.Ask[logPage](ctx, hosted.Call{Method: http.MethodGet, Path: process + "/logs?" + query.Encode()})
		for _, frame := range page.Frames {
			if frame.Channel == "stdout" || frame.Channel == "stderr" {
				output = append(output, frame.Data...)
			}
		}
		if page.Truncated || len(output) > maxOutput {
			return "", fault.New(fault.TooLarge, "a command on Daytona printed more than can be read back")
		}
		if err != nil || page.EOF || len(page.Frames) == 0 {
			return string(output), err
		}
		query.Set("cursor", page.NextCursor)
	}
}

// Port exposes a port in private, and gives its token.
func (t toolbox) Port(ctx context.Context, port int) (string, http.Header, error) {
	preview, _, err := t.api.Ask[struct{ URL, Token string }](ctx, hosted.Call{Method: http.MethodPost, Path: fmt.Sprintf("%s/ports/%d/preview-url", pathOf(t.id), port)})
	if err == nil && preview.Token == "" {
		err = fault.New(fault.Unsupported, "port %d of the Daytona sandbox %s is public", port, t.id).Fix("make it private at Daytona")
	}
	return preview.URL, http.Header{"X-Daytona-Preview-Token": {preview.Token}, "X-Daytona-Skip-Preview-Warning": {"true"}}, err
}
