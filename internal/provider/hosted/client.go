package hosted

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"math/rand/v2"
	"mime/multipart"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/sleep"
	"github.com/airlock-run/airlock/internal/version"
)

const (
	maxReply    = 16 << 20
	maxPages    = 1000
	callLimit   = 5 * time.Minute
	maxRetries  = 3
	firstPause  = 250 * time.Millisecond
	longestWait = time.Minute // that a Retry-After may ask for
)

// web follows no redirect, which would take the key along.
var web = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Client calls one HTTP API of a service.
type Client struct {
	Service string // its name, for errors
	URL     string
	Header  http.Header
	Key     string // is kept out of errors
}

// CheckURL returns a base URL without its last slash. setting names where it came from.
func CheckURL(setting, text string) (string, error) {
	parsed, ok := netrule.WebURL(strings.TrimSpace(text))
	if !ok || parsed.User != nil || parsed.RawQuery != "" {
		return "", fault.New(fault.Invalid, "%s is not the URL of an API", setting).Fix("write it as https://HOST[:PORT][/PATH]")
	}
	return strings.TrimRight(parsed.String(), "/"), nil
}

// Call is one request.
type Call struct {
	Method, Path string
	Header       http.Header
	Body         []byte // JSON, unless Header says otherwise
	Once         bool   // it must not be repeated if the service may have acted on it
}

// Reply is a successful answer.
type Reply struct {
	Header http.Header
	Body   []byte
}

// JSON encodes the body of a call, whose types always can be.
func JSON[T any](body T) []byte {
	encoded, _ := json.Marshal(body)
	return encoded
}

// Ask makes a call and decodes its answer.
func (c Client) Ask[T any](ctx context.Context, call Call) (answer T, _ http.Header, _ error) {
	reply, err := c.Do(ctx, call)
	if err == nil && json.Unmarshal(reply.Body, &answer) != nil {
		err = fault.New(fault.Unavailable, "%s does not answer as the API of %s does", c.URL, c.Service).Fix("check the URL in the settings")
	}
	return answer, reply.Header, err
}

// Pages joins the pages of a list. The first page's cursor is empty, and so is the one that the last returns.
func Pages(page func(cursor string) ([]Machine, string, error)) (all []Machine, _ error) {
	cursor := ""
	for range maxPages {
		machines, next, err := page(cursor)
		if all, cursor = append(all, machines...), next; err != nil || next == "" {
			return all, err
		}
	}
	return nil, fault.New(fault.TooLarge, "the list of sandboxes has more than %d pages", maxPages)
}

// Tell makes a call whose answer says nothing.
func (c Client) Tell(ctx context.Context, call Call) error {
	_, err := c.Do(ctx, call)
	return err
}

// Do makes a call, and repeats it where the service is busy or out of reach.
func (c Client) Do(ctx context.Context, call Call) (Reply, error) {
	for attempt := 0; ; attempt++ {
		reply, status, err := c.send(ctx, call)
		if err == nil && status/100 == 2 {
			return reply, nil
		}
		pause := firstPause<<attempt + rand.N(firstPause/2)
		if seconds, err := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 31); err == nil {
			pause = time.Duration(seconds) * time.Second
		}
		if attempt == maxRetries || pause > longestWait || !call.repeatable(status, reply.Header, err) || sleep.For(ctx, pause) != nil {
			return Reply{}, cmp.Or(context.Cause(ctx), c.explain(status, reply.Body, err))
		}
	}
}

func (call Call) repeatable(status int, header http.Header, err error) bool {
	if failure, ok := errors.AsType[*net.OpError](err); ok && failure.Op == "dial" {
		return true
	}
	if advice := header.Get("Should-Retry"); advice != "" {
		return strings.EqualFold(advice, "true")
	}
	passing := []int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}
	return status == http.StatusTooManyRequests || !call.Once && (err != nil || slices.Contains(passing, status))
}

func (c Client) send(ctx context.Context, call Call) (_ Reply, status int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, call.Method, c.URL+call.Path, bytes.NewReader(call.Body))
	if err != nil {
		return Reply{}, 0, err
	}
	request.Header.Set("User-Agent", "airlock/"+version.String())
	if call.Body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	maps.Copy(request.Header, c.Header)
	maps.Copy(request.Header, call.Header)
	response, err := web.Do(request)
	if err != nil {
		return Reply{}, 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, response.Body, maxReply))
	return Reply{response.Header, body}, response.StatusCode, err
}

func (c Client) explain(status int, body []byte, err error) error {
	if err != nil {
		return fault.New(fault.Unavailable, "reach %s: %w", c.Service, err).Fix("check the network and the URL in the settings, and try again")
	}
	var said struct {
		Message json.RawMessage `json:"message"` // text, or a list of texts
	}
	_ = json.Unmarshal(body, &said)
	var message string
	if json.Unmarshal(said.Message, &message) != nil {
		message = string(said.Message)
	}
	message = strings.ReplaceAll(cmp.Or(message, http.StatusText(status)), c.Key, "***")
	kind, fix := fault.Unavailable, "try again"
	switch status {
	case http.StatusBadRequest:
		kind, fix = fault.Invalid, ""
	case http.StatusUnauthorized, http.StatusForbidden:
		kind, fix = fault.Denied, "check the API key and what it may do"
	case http.StatusNotFound:
		kind, fix = fault.NotFound, ""
	case http.StatusConflict:
		kind = fault.Conflict
	case http.StatusPaymentRequired, http.StatusTooManyRequests:
		kind, fix = fault.Exhausted, "park or remove other sessions, or raise the account's limits"
	}
	return fault.New(kind, "%s answered %d: %.300q", c.Service, status, message).Fix("%s", fix)
}

// Upload returns a call that posts content as the file of a form.
func Upload(path string, content []byte) Call {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("file", "file") // a buffer takes every write
	_, _ = file.Write(content)
	_ = form.Close()
	return Call{Method: http.MethodPost, Path: path, Header: http.Header{"Content-Type": {form.FormDataContentType()}}, Body: body.Bytes()}
}
