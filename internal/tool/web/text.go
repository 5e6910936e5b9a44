package web

import (
	"bytes"
	"io"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/net/html"
)

// maxLinks bounds the text that a short href under a long base can turn into.
const maxLinks = 500

var (
	unseenTags = strings.Fields("script style noscript template svg iframe noembed noframes")
	blockTags  = strings.Fields("p div br hr tr ul ol dl dt dd table section article header footer nav main aside blockquote form figure title")
)

// pageText renders HTML as text, with each link's address behind it. It reads tokens and
// builds no tree, so its time is linear in the page's size however that is nested.
func pageText(page io.Reader, base *url.URL) string {
	r := renderer{base: base}
	for tokens := html.NewTokenizer(page); ; {
		switch kind := tokens.Next(); kind {
		case html.ErrorToken:
			return string(bytes.TrimSpace(r.out))
		case html.TextToken:
			if r.unseen == 0 {
				r.text(tokens.Text())
			}
		case html.StartTagToken, html.SelfClosingTagToken:
			r.open(tokens, kind == html.SelfClosingTagToken)
		case html.EndTagToken:
			name, _ := tokens.TagName()
			r.close(string(name))
		}
	}
}

type renderer struct {
	base        *url.URL
	out         []byte
	unseen, pre int // depths
	link        string
	links       int
}

func (r *renderer) text(text []byte) {
	if r.pre > 0 {
		r.out = append(r.out, text...)
		return
	}
	for _, c := range string(text) {
		if unicode.IsSpace(c) {
			r.separate(' ')
		} else {
			r.out = append(r.out, string(c)...)
		}
	}
}

// separate ends the word or the line, unless it has ended.
func (r *renderer) separate(with byte) {
	switch last := len(r.out) - 1; {
	case last < 0 || r.out[last] == '\n':
	case r.out[last] == ' ':
		r.out[last] = with
	default:
		r.out = append(r.out, with)
	}
}

func isHeading(tag string) bool {
	return len(tag) == 2 && tag[0] == 'h' && '1' <= tag[1] && tag[1] <= '6'
}

func (r *renderer) open(tokens *html.Tokenizer, closed bool) {
	name, more := tokens.TagName()
	line := func(start string) {
		r.separate('\n')
		r.out = append(r.out, start...)
	}
	switch tag := string(name); {
	case slices.Contains(unseenTags, tag):
		if !closed || tag != "svg" { // only foreign elements can close themselves
			r.unseen++
		}
	case r.unseen > 0:
	case tag == "a":
		r.close("a")
		for more && r.links < maxLinks {
			var key, value []byte
			if key, value, more = tokens.TagAttr(); string(key) == "href" {
				r.noteLink(string(bytes.TrimSpace(value)))
				break
			}
		}
	case tag == "pre":
		r.pre++
		line("")
	case tag == "li":
		line("- ")
	case tag == "td" || tag == "th":
		r.text([]byte(" | "))
	case isHeading(tag):
		line(strings.Repeat("#", int(tag[1]-'0')) + " ")
	case slices.Contains(blockTags, tag):
		line("")
	}
}

func (r *renderer) noteLink(href string) {
	if href == "" || href[0] == '#' || len(href) > maxAddress {
		return
	}
	r.links++
	if target, err := r.base.Parse(href); err == nil && fetchable(target) {
		r.link = strings.ReplaceAll(target.String(), " ", "%20")
	}
}

func (r *renderer) close(tag string) {
	switch {
	case slices.Contains(unseenTags, tag):
		r.unseen = max(0, r.unseen-1)
	case tag == "a" && r.link != "":
		r.separate(' ')
		r.out, r.link = append(r.out, "<"+r.link+">"...), ""
	case tag == "pre":
		r.pre = max(0, r.pre-1)
		r.separate('\n')
	case tag == "li" || isHeading(tag) || slices.Contains(blockTags, tag):
		r.separate('\n')
	}
}
