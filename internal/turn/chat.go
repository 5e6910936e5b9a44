package turn

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/gateway/model"
	"github.com/airlock-run/airlock/internal/sleep"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/tool"
)

const (
	maxTries     = 4
	firstBackoff = 500 * time.Millisecond
	// longestWait is the longest Retry-After that a turn sits out.
	longestWait  = time.Minute
	maxErrorBody = 64 << 10
)

// chat is a turn's conversation with its model, through a metered route.
type chat struct {
	*run
	route    *model.Route
	preamble []message
	refused  error // by the route itself
}

type chatRequest struct {
	Model     string        `json:"model"`
	Messages  []message     `json:"messages"`
	Tools     []offeredTool `json:"tools,omitempty"`
	MaxTokens int64         `json:"max_completion_tokens"`
	Stream    bool          `json:"stream"`
}

type offeredTool struct {
	Type     string `json:"type"`
	Function struct {
		Name        string          `json:"name"`
		Description string          `json:"description"`
		Parameters  json.RawMessage `json:"parameters"`
	} `json:"function"`
}

func (r *run) newChat(ctx context.Context) (_ *chat, err error) {
	c, settings := &chat{run: r}, r.profile.Turns
	key := model.Placeholder // for an endpoint that wants none
	if settings.Key != "" {
		if key, err = settings.Key.Read(); err != nil {
			return nil, err
		}
	}
	r.rec.Usage.Model = settings.Model
	c.route, err = model.New(model.Options{
		Protocol: api.OpenAI, Upstream: settings.Upstream, Key: key,
		Transport: r.w.Gateway.Transport(),
		Meter: model.NewMeter(r.w.Config.Prices, r.profile.Budget, r.rec.Usage.Dollars, func(usage api.ModelUsage) {
			r.rec.Usage.Add(usage)
			r.w.Quota.AddModel(r.rec.Owner, usage)
		}),
		Admit:   func() error { return r.w.Quota.CheckSpend(r.rec.Owner) },
		Refused: func(err error) { c.refused = err },
	})
	if err != nil {
		return nil, err
	}
	c.preamble, err = r.preamble(ctx)
	return c, err
}

// retryable is a failure that the protocol says may pass.
type retryable struct {
	error
	after time.Duration // as the endpoint asked; zero if it did not
	final bool          // it asked not to be tried again
	said  string        // for the operator alone, whose own addresses it may name
}

func (r retryable) Unwrap() error { return r.error }

// ask gets the model's next reply, and adds it to the turn's steps.
func (c *chat) ask(ctx context.Context) error {
	if err := c.commit(); err != nil {
		return err
	}
	limits, offer := c.profile.Turns, c.gate.Offer()
	request := chatRequest{Model: limits.Model, Stream: true, Messages: slices.Concat(c.preamble, messagesOf(c.rec.Prompt, c.steps, false))}
	for _, t := range offer {
		entry := offeredTool{Type: "function"}
		entry.Function.Name, entry.Function.Description, entry.Function.Parameters = t.Name, t.Description, t.Schema
		request.Tools = append(request.Tools, entry)
	}
	for try := 1; ; try++ {
		used := c.rec.Usage
		left := limits.Tokens - used.InputTokens - used.CacheReadTokens - used.CacheWriteTokens - used.OutputTokens
		if left <= 0 {
			return c.overLimit(api.TurnTokenLimit, fmt.Sprint(limits.Tokens, " tokens"), "tokens")
		}
		request.MaxTokens = min(left, limits.ReplyTokens)
		got, err := c.send(ctx, request)
		if err == nil {
			return c.accept(got, request, tool.Names(offer))
		}
		again, ok := errors.AsType[retryable](err)
		if !ok || again.final || try == maxTries || again.after > longestWait {
			if again.said != "" && ctx.Err() == nil {
				c.w.Log.Warn("a turn's model failed", "turn", c.id, "error", err, "said", fmt.Sprintf("%.1000s", again.said))
			}
			return err
		}
		backoff := firstBackoff << (try - 1)
		if err := sleep.For(ctx, cmp.Or(again.after, backoff-rand.N(backoff/4))); err != nil {
			return err
		}
	}
}

func (c *chat) accept(got reply, request chatRequest, offered []string) error {
	taken := map[string]bool{"": true}
	for _, m := range request.Messages {
		taken[m.ToolCallID] = true
	}
	for i, call := range got.calls {
		if taken[call.ID] {
			got.calls[i].ID = store.NewID()[:9] // a length that every endpoint takes
		}
		taken[got.calls[i].ID] = true
	}
	c.rec.Answer = got.text
	c.add(step{Type: api.TurnReply, Text: got.text, Calls: got.calls, Offered: offered, Echo: got.echo})
	switch {
	case got.finish == "content_filter":
		return fault.New(api.TurnModelRefused, "the model's provider filtered its reply").Fix("put the request another way")
	case got.finish != "length" || len(got.calls) > 0: // a call that was cut short is the model's to mend
		return nil
	case request.MaxTokens < c.profile.Turns.ReplyTokens:
		return c.overLimit(api.TurnTokenLimit, fmt.Sprint(c.profile.Turns.Tokens, " tokens"), "tokens")
	}
	return c.overLimit(api.TurnTokenLimit, fmt.Sprint(request.MaxTokens, " tokens in one reply"), "reply_tokens")
}

func (c *chat) send(ctx context.Context, request chatRequest) (reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return reply{}, err
	}
	outgoing, err := http.NewRequestWithContext(ctx, http.MethodPost, model.BaseURL(api.OpenAI)+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return reply{}, err
	}
	response, err := c.route.RoundTrip(outgoing)
	if err != nil {
		if ctx.Err() == nil { // the cause names the operator's own addresses
			c.w.Log.Warn("a turn's model could not be reached", "turn", c.id, "error", err)
		}
		return reply{}, unavailable("could not be reached")
	}
	defer response.Body.Close()
	switch {
	case fault.Is(c.refused, fault.Exhausted) && c.w.Quota.CheckSpend(c.rec.Owner) == nil:
		return reply{}, fault.New(fault.Exhausted, "the turn has spent its budget of $%.2f", c.profile.Budget).
			Fix("ask it to go on, or ask the operator to raise profiles.%s.budget", c.rec.Profile)
	case c.refused != nil:
		return reply{}, c.refused
	case response.StatusCode != http.StatusOK:
		return reply{}, statusError(response)
	}
	c.change(func() { c.draft, c.drafts = nil, c.drafts+1 })
	return readReply(response.Body, func(text string) { c.change(func() { c.draft = append(c.draft, text...) }) })
}

func unavailable(what string) retryable {
	return retryable{error: fault.New(api.TurnModelUnavailable, "the model %s", what).Fix("try again later")}
}

func statusError(response *http.Response) error {
	var body struct {
		Error struct {
			Message string          `json:"message"`
			Code    json.RawMessage `json:"code"`
		} `json:"error"`
	}
	said, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBody)) // the status is enough
	_ = json.Unmarshal(said, &body)
	var whole bytes.Buffer // endpoints differ in where they put the message
	_ = json.Compact(&whole, said)
	var again retryable
	switch status := response.StatusCode; {
	case string(body.Error.Code) == `"insufficient_quota"`:
		return fault.New(api.TurnModelRefused, "the model's account has run out of credit").Fix("tell the operator")
	case status == http.StatusUnauthorized || status == http.StatusForbidden: // their messages quote the key
		return fault.New(api.TurnModelRefused, "the model's endpoint refused the server's key (%d)", status).Fix("ask the operator to check turns.key")
	case status == http.StatusTooManyRequests:
		again.error = fault.New(api.TurnModelRateLimited, "the model is over its rate limit").Fix("try again later")
	case status == http.StatusRequestTimeout || status == http.StatusConflict || status >= http.StatusInternalServerError:
		again = unavailable(fmt.Sprint("answered ", status))
	default:
		refusal := fault.New(api.TurnModelRefused, "the model refused the request (%d): %.500s", status, cmp.Or(body.Error.Message, whole.String(), http.StatusText(status)))
		if status == http.StatusNotFound {
			return refusal.Fix("ask the operator to check turns.model and turns.upstream, which ends before /chat/completions")
		}
		return refusal.Fix("if the conversation is too long, start a fresh one; otherwise tell the operator")
	}
	again.after, again.final, again.said = retryAfter(response.Header), response.Header.Get("X-Should-Retry") == "false", string(said)
	return again
}

func retryAfter(header http.Header) time.Duration {
	for _, text := range []string{header.Get("Retry-After-Ms") + "ms", header.Get("Retry-After") + "s"} {
		if wait, err := time.ParseDuration(text); err == nil && wait > 0 {
			return wait
		}
	}
	if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		return max(0, time.Until(at))
	}
	return 0
}
