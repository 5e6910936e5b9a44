package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"sync"

	"github.com/airlock-run/airlock/api"
)

const (
	maxTokens = 1e9
	maxEvent  = 16 << 20 // of a reply that is read for its usage; a longer one is estimated
	// For a reply that does not say what it cost, as when it is cut short.
	bytesPerToken         = 4
	streamedBytesPerToken = 32 // most of an event is its wrapping
	usualMaxOutput        = 32_000
)

// reported is the usage object of either protocol.
type reported struct {
	Input      int64 `json:"input_tokens"`
	Output     int64 `json:"output_tokens"`
	Prompt     int64 `json:"prompt_tokens"`
	Completion int64 `json:"completion_tokens"`
	CacheRead  int64 `json:"cache_read_input_tokens"`
	CacheWrite int64 `json:"cache_creation_input_tokens"`

	CacheWrites struct {
		Hour int64 `json:"ephemeral_1h_input_tokens"`
	} `json:"cache_creation"`
	InputDetails  cached `json:"input_tokens_details"`
	PromptDetails cached `json:"prompt_tokens_details"`
}

type cached struct {
	Read    int64 `json:"cached_tokens"`
	Written int64 `json:"cache_write_tokens"`
}

// bill works out what one call used, from its reply as that passes.
type bill struct {
	asked        call
	requestBytes int64
	free         bool
	streamed     bool

	usage      Charge
	final      bool // the usage covers the whole reply
	replyBytes int64
	pending    []byte // the current line of a stream, or else the reply so far
}

func (b *bill) worstCase() Charge {
	if b.free {
		return Charge{}
	}
	usage := api.ModelUsage{Model: b.asked.model, InputTokens: b.requestBytes / 2, OutputTokens: cmp.Or(b.asked.maxOutput, usualMaxOutput)}
	return Charge{ModelUsage: usage, Fast: b.asked.fast}
}

func (b *bill) add(p []byte) {
	b.replyBytes += int64(len(p))
	for len(p) > 0 && !b.free {
		part, rest, whole := p, []byte(nil), false
		if b.streamed {
			part, rest, whole = bytes.Cut(p, []byte("\n"))
		}
		if len(b.pending) <= maxEvent {
			b.pending = append(b.pending, part...)
		}
		if p = rest; whole {
			b.readPending()
		}
	}
}

func (b *bill) readPending() {
	text := bytes.TrimPrefix(b.pending, []byte("data:"))
	b.pending = b.pending[:0]
	type holder struct {
		Usage *reported `json:"usage"`
	}
	var event struct {
		holder
		Message  holder `json:"message"` // Anthropic's first event, before any output
		Response holder `json:"response"`
	}
	if !bytes.Contains(text, []byte(`"usage"`)) || json.Unmarshal(text, &event) != nil {
		return
	}
	got := cmp.Or(event.Usage, event.Response.Usage, event.Message.Usage)
	if got == nil {
		return
	}
	b.final = got != event.Message.Usage
	// Counts are running totals. OpenAI's input takes in the cached tokens, and Anthropic's does not.
	fromCache, toCache := max(got.InputDetails.Read, got.PromptDetails.Read), max(got.InputDetails.Written, got.PromptDetails.Written)
	raise := func(total *int64, count int64) { *total = max(*total, min(count, maxTokens)) }
	raise(&b.usage.InputTokens, max(got.Input, got.Prompt)-fromCache-toCache)
	raise(&b.usage.OutputTokens, max(got.Output, got.Completion))
	raise(&b.usage.CacheReadTokens, max(got.CacheRead, fromCache))
	raise(&b.usage.CacheWriteTokens, max(got.CacheWrite, toCache))
	raise(&b.usage.HourCacheTokens, got.CacheWrites.Hour)
}

// total returns the call's usage, which has no Calls if it cost nothing.
func (b *bill) total() Charge {
	if b.free {
		return Charge{}
	}
	b.readPending()
	usage := b.usage
	usage.Model, usage.Calls, usage.Fast = b.asked.model, 1, b.asked.fast
	if b.final {
		return usage
	}
	if usage.InputTokens+usage.CacheReadTokens+usage.CacheWriteTokens == 0 {
		usage.InputTokens = b.requestBytes/bytesPerToken + 1
	}
	perToken := int64(bytesPerToken)
	if b.streamed {
		perToken = streamedBytesPerToken
	}
	usage.OutputTokens = max(usage.OutputTokens, b.replyBytes/perToken)
	return usage
}

// billedBody calls done once, before its reader learns that the body has ended.
type billedBody struct {
	io.ReadCloser
	mu   sync.Mutex
	bill *bill
	done func(Charge)
}

func (b *billedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.note(p[:n], err != nil)
	return n, err
}

func (b *billedBody) Close() error {
	b.note(nil, true)
	return b.ReadCloser.Close()
}

func (b *billedBody) note(p []byte, ended bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bill == nil {
		return
	}
	if b.bill.add(p); ended {
		b.done(b.bill.total())
		b.bill = nil
	}
}
