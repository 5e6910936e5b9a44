package tool

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/link"
	"github.com/airlock-run/airlock/internal/netrule"
	"github.com/airlock-run/airlock/internal/tool/web"
)

// learn lets fetch_url open the addresses in a text.
func (g *Gate) learn(text string) {
	found := web.Addresses(text)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.state.Addresses = append(g.state.Addresses, found...)
}

type webSearch struct {
	Query string `json:"query" maxLength:"400"`
}

func (w *webSearch) admit(g *Gate, _ *State) error {
	if strings.TrimSpace(w.Query) == "" {
		return invalid("the query is empty")
	}
	return g.Quota.AdmitSearch(g.User)
}

func (w *webSearch) run(ctx context.Context, c *Call, out io.Writer) error {
	results, err := web.Search(ctx, c.gate.Gateway, c.gate.Profile.Tools.Search, w.Query)
	for _, result := range results {
		c.gate.learn(result.URL) // and not its title or content, which may echo the query
		fmt.Fprintf(out, "%.300s\n<%.2048s>\n%.1000s\n\n", result.Title, result.URL, result.Content)
	}
	if err == nil && len(results) == 0 {
		_, err = io.WriteString(out, "[no results]")
	}
	return err
}

type fetchURL struct {
	URL string `json:"url" maxLength:"4096"`
}

func (f *fetchURL) stored(state *State) (string, error) {
	address, ok := web.Match(state.Addresses, f.URL)
	if !ok {
		return "", fault.New(fault.Denied, "that is not an HTTPS address from the prompt, a search result or a page that was read").Fix("copy one of those exactly")
	}
	return address, nil
}

func (f *fetchURL) admit(_ *Gate, state *State) error {
	_, err := f.stored(state)
	return err
}

func (f *fetchURL) run(ctx context.Context, c *Call, out io.Writer) error {
	address, err := f.stored(new(c.gate.State()))
	if err != nil {
		return err
	}
	deny, err := netrule.ParseAll(c.gate.Profile.Agent.Deny)
	if err != nil {
		return err
	}
	text, err := web.Fetch(ctx, c.gate.Gateway, deny, address)
	if err != nil {
		return err
	}
	// Only what the model is shown counts as given, which also bounds the state.
	shown := link.NewCapture(maxResult)
	_, _ = io.WriteString(shown, text)
	c.gate.learn(string(shown.Output().Bytes()))
	_, err = io.WriteString(out, text)
	return err
}
