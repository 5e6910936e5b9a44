package web

import (
	"net/url"
	"slices"
	"strings"
	"unicode"
)

const maxAddress = 2048

// Addresses returns the HTTPS addresses that are written in a text.
func Addresses(text string) (found []string) {
	const scheme = "https://"
	separator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("<>\"`", r) }
	for word := range strings.FieldsFuncSeq(strings.ReplaceAll(text, "](", " "), separator) {
		start := strings.Index(word, "://") + len("://") - len(scheme)
		if start < 0 || len(word) < start+len(scheme) || !strings.EqualFold(word[start:start+len(scheme)], scheme) || len(word)-start > maxAddress {
			continue
		}
		// Punctuation at the end is more likely the sentence's than the address's, but may be either.
		address := word[start:]
		trimmed := strings.TrimRight(address, ".,;:!?'*]})")
		found = append(found, trimmed)
		if strings.Contains(trimmed, "(") && strings.HasPrefix(address[len(trimmed):], ")") {
			found = append(found, trimmed+")")
		}
		found = append(found, address)
	}
	return slices.Compact(found)
}

// Match returns the known address that asked is a spelling of. Only that one is ever
// requested, so a model cannot carry data out in the way that it spells an address.
func Match(known []string, asked string) (string, bool) {
	want := identity(asked)
	i := slices.IndexFunc(known, func(address string) bool { return identity(address) == want })
	if want == "" || i < 0 {
		return "", false
	}
	return known[i], true
}

// identity is empty for an address that may not be fetched.
func identity(address string) string {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || !fetchable(u) {
		return ""
	}
	return strings.TrimSuffix(strings.ToLower(u.Host), ":443") + strings.TrimSuffix(u.Path, "/") + "?" + u.RawQuery
}

func fetchable(u *url.URL) bool { return u.Scheme == "https" && u.Host != "" && u.User == nil }
