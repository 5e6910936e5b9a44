package gateway

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/netrule"
)

type credential struct {
	api.Credential
	scope       netrule.Rule
	placeholder string
}

// placeholder is the same in every session, so that a file which holds it still works from a cache or in a fork.
func placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return "airlock-placeholder-" + hex.EncodeToString(sum[:12])
}

func (r *rules) credentialsFor(host string, port uint16) (found []credential) {
	for _, c := range r.credentials {
		if c.scope.Matches(host, port) {
			found = append(found, c)
		}
	}
	return found
}

// carriesCredential reports whether a header is one that servers take credentials from.
// They may store or publish any other, such as User-Agent.
func carriesCredential(header string) bool {
	header = strings.ToLower(header)
	return header != "idempotency-key" && !strings.Contains(header, "-meta-") &&
		slices.ContainsFunc([]string{"auth", "key", "token", "secret"}, func(word string) bool { return strings.Contains(header, word) })
}

// authorize puts the real values in place of their placeholders.
func (x *exchange) authorize(header http.Header, credentials []credential) *refusal {
	for _, c := range credentials {
		used := false
		for name, values := range header {
			for i := range values {
				if replaced := c.substitute(values[i]); replaced != values[i] && carriesCredential(name) {
					values[i], used = replaced, true
				}
			}
		}
		local := x.way.addr.IsValid() && !netrule.IsPublic(x.way.addr)
		switch {
		case !used:
		case c.Value == "":
			return &refusal{verdict: api.Unreachable, reason: "the server has restarted and no longer holds " + c.Name + "; supply it with `airlock egress SESSION --credential " + c.Name + "`"}
		case !x.secure && !local:
			return deny("", "%s would cross the internet unencrypted; use https", c.Name)
		}
	}
	return nil
}

func (c credential) substitute(value string) string {
	if scheme, encoded, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Basic") {
		if pair, err := base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err == nil && bytes.Contains(pair, []byte(c.placeholder)) {
			return scheme + " " + base64.StdEncoding.EncodeToString(bytes.ReplaceAll(pair, []byte(c.placeholder), []byte(c.Value)))
		}
	}
	return strings.ReplaceAll(value, c.placeholder, c.Value)
}
