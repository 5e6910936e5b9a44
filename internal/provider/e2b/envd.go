package e2b

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider/hosted"
)

const (
	envdPort = 49983
	// A message of a Connect stream follows a byte of flags and four of length.
	frameHead = 5
)

// envd is the daemon in a sandbox, with the proxy before it.
type envd struct {
	id, sandboxURL string

	Domain       string `json:"domain"`
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

// Open implements hosted.Service.
func (s *Service) Open(ctx context.Context, id string, lease time.Duration) (hosted.Access, error) {
	return s.connect(ctx, id, timeoutOf(lease))
}

// connect also resumes a sandbox that is paused.
func (s *Service) connect(ctx context.Context, id string, request timeout) (envd, error) {
	e, _, err := s.api.Ask[envd](ctx, hosted.Call{Method: http.MethodPost, Path: "/v2" + pathOf(id) + "/connect", Body: hosted.JSON(request)})
	if err == nil && (e.AccessToken == "" || e.TrafficToken == "") {
		err = fault.New(fault.Unsupported, "E2B has no access tokens for the sandbox %s, so it is open to anyone", id).Fix("build its template again, with a current envd")
	}
	e.id, e.sandboxURL = id, s.sandboxURL
	return e, err
}

func (e envd) Port(_ context.Context, port int) (string, http.Header, error) {
	address, header := e.route(port)
	return address, header, nil
}

func (e envd) route(port int) (string, http.Header) {
	return cmp.Or(e.sandboxURL, fmt.Sprintf("https://%d-%s.%s", port, e.id, cmp.Or(e.Domain, defaultDomain))),
		http.Header{"E2b-Sandbox-Id": {e.id}, "E2b-Sandbox-Port": {strconv.Itoa(port)}, "E2b-Traffic-Access-Token": {e.TrafficToken}}
}

func (e envd) client() hosted.Client {
	address, header := e.route(envdPort)
	header.Set("X-Access-Token", e.AccessToken)
	return hosted.Client{Service: name, URL: address, Header: header, Key: e.AccessToken}
}

func (e envd) Upload(ctx context.Context, path string, content []byte) error {
	return e.client().Tell(ctx, hosted.Upload("/files?"+url.Values{"path": {path}, "username": {"root"}}.Encode(), content))
}

type start struct {
	Process config `json:"process"`
	Stdin   bool   `json:"stdin"`
}

type config struct {
	Cmd  string   `json:"cmd"`
	Args []string `json:"args"`
	Cwd  string   `json:"cwd"`
}

type message struct {
	Event struct {
		Data struct{ Stdout, Stderr []byte }
		End  *struct{ ExitCode int }
	}
	Error struct{ Message string }
}

func (e envd) Run(ctx context.Context, script string) (hosted.Result, error) {
	request := hosted.JSON(start{Process: config{Cmd: "/bin/sh", Args: []string{"-c", script}, Cwd: "/"}})
	reply, err := e.client().Do(ctx, hosted.Call{
		Method: http.MethodPost, Path: "/process.Process/Start", Once: true,
		Body: append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(request))), request...),
		Header: http.Header{
			"Content-Type": {"application/connect+json"}, "Connect-Protocol-Version": {"1"},
			"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte("root:"))},
		},
	})
	if err != nil {
		return hosted.Result{}, err
	}
	var output []byte
	var m message
	for rest := reply.Body; len(rest) >= frameHead; {
		end := frameHead + int64(binary.BigEndian.Uint32(rest[1:]))
		if m = (message{}); end > int64(len(rest)) || json.Unmarshal(rest[frameHead:end], &m) != nil {
			break
		}
		if m.Event.End != nil {
			return hosted.Result{Code: m.Event.End.ExitCode, Output: string(output)}, nil
		}
		output, rest = append(append(output, m.Event.Data.Stdout...), m.Event.Data.Stderr...), rest[end:]
	}
	return hosted.Result{}, fault.New(fault.Unavailable, "E2B did not run a command as root: %.300q", cmp.Or(m.Error.Message, "its answer was cut off")).
		Fix("check that the template has root and /bin/sh, and try again")
}
