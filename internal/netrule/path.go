package netrule

import (
	"net/url"
	"slices"
	"strings"
)

// NormalizePath takes a request's path, with its percent escapes decoded, and
// drops empty and "." segments. It reports false for a path that servers
// resolve in different ways, about which no rule can promise anything.
func NormalizePath(path string) (string, bool) {
	lower := strings.ToLower(path)
	if strings.ContainsFunc(path, func(c rune) bool { return c < ' ' || c == '\\' || c == 0x7f }) ||
		strings.Contains(lower, "%2e") || strings.Contains(lower, "%2f") || strings.Contains(lower, "%5c") || strings.Contains(lower, "%25") {
		return "", false
	}
	var kept []string
	for _, segment := range segments(path) {
		switch bare := withoutParameters(segment); {
		case segment == ".":
		case strings.Trim(bare, ". ") == "":
			return "", false
		default:
			kept = append(kept, segment)
		}
	}
	return "/" + strings.Join(kept, "/"), true
}

// NormalizeSegments is NormalizePath for a server that splits a path before it decodes it, and so
// takes group%2Fproject for one segment. In a rule, only * matches such a segment.
func NormalizeSegments(u *url.URL) string {
	const notASlash = "\u2215"
	decoded, _ := url.PathUnescape(strings.ReplaceAll(strings.ReplaceAll(u.EscapedPath(), "%2F", notASlash), "%2f", notASlash))
	path, _ := NormalizePath(decoded)
	return path
}

func segments(path string) []string {
	return strings.FieldsFunc(path, func(c rune) bool { return c == '/' })
}

func withoutParameters(segment string) string {
	bare, _, _ := strings.Cut(segment, ";")
	return bare
}

// under reports whether path is prefix or lies below it. A "*" in prefix stands for one segment.
func under(prefix, path string, same func(a, b string) bool) bool {
	want, got := segments(prefix), segments(path)
	return len(got) >= len(want) &&
		slices.EqualFunc(want, got[:len(want)], func(w, g string) bool { return w == "*" || same(w, g) })
}

// AllowsRequest reports whether the rule's methods and path take in a request with a normalised path.
func (r Rule) AllowsRequest(method, path string) bool {
	return r.hasMethod(method) && under(r.path, path, func(a, b string) bool { return a == b })
}

// DeniesRequest is AllowsRequest for a deny rule. It also takes in the spellings
// that a lenient server would treat alike.
func (r Rule) DeniesRequest(method, path string) bool {
	return r.hasMethod(strings.ToUpper(method)) &&
		under(r.path, path, func(a, b string) bool { return strings.EqualFold(withoutParameters(a), withoutParameters(b)) })
}

func (r Rule) hasMethod(method string) bool {
	return r.methods == "" || slices.Contains(strings.Split(r.methods, "|"), method)
}
