package e2bapi

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"hash"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	secrets "github.com/airlock-run/airlock/internal/sandbox"
)

// What a sandbox's token is for.
const (
	forAccess  = "e2b access"
	forTraffic = "e2b traffic"
)

// sandboxToken returns the token that opens one sandbox for as long as one API key is valid. It is not stored.
func (d *Door) sandboxToken(purpose, sandbox, key string) string {
	return key + "." + hex.EncodeToString(secrets.Derive(d.Store.Key, purpose, sandbox+" "+key))
}

// keyOf returns the id of the API key behind a genuine token.
func (d *Door) keyOf(token, purpose, sandbox string) (key string, genuine bool) {
	key, _, _ = strings.Cut(token, ".")
	return key, equal(token, d.sandboxToken(purpose, sandbox, key))
}

func equal(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func unauthenticated(format string, args ...any) *fault.Error {
	return fault.New(fault.Unauthenticated, format, args...)
}

// identify checks the route's proof, and finds the sandbox that the call names.
func (c *call) identify() (err error) {
	header := c.request.Header
	if c.route.proof == apiKey {
		key := header.Get("X-API-Key")
		if scheme, token, _ := strings.Cut(header.Get("Authorization"), " "); key == "" && strings.EqualFold(scheme, "Bearer") {
			key = token
		}
		if key == "" {
			return unauthenticated("the call has no API key").Fix("set E2B_API_KEY to a token from `airlock token create`")
		}
		if err := c.admit(c.tokens.Admit, strings.TrimSpace(key)); err != nil {
			return err
		}
		if id := c.request.PathValue("sandbox"); id != "" {
			return c.find(id)
		}
		return nil
	}

	id, _ := c.target(c.request)
	key, genuine := c.keyOf(header.Get("X-Access-Token"), forAccess, id)
	if !genuine && c.route.proof >= trafficToken {
		key, genuine = c.keyOf(header.Get("E2B-Traffic-Access-Token"), forTraffic, id)
	}
	switch {
	case genuine:
	case c.route.proof == portAccess:
		return c.admitPublic(id)
	case c.route.proof == signedURL && header.Get("X-Access-Token") == "":
		if id, key, err = c.checkSignature(id); err != nil {
			return err
		}
	default:
		return unauthenticated("the call has no token of this sandbox").Fix("connect to the sandbox again")
	}
	if err := c.admit(c.tokens.AdmitID, key); err != nil {
		return err
	}
	if c.find(id) != nil {
		return errGone
	}
	return nil
}

func (c *call) admit(by func(context.Context, string) (api.Token, context.Context, func(), error), claim string) error {
	key, ctx, release, err := by(c.ctx, claim)
	if err != nil {
		return unauthenticated("%s", err.Error()).Fix("set E2B_API_KEY to a token from `airlock token create`")
	}
	c.key, c.ctx = key, ctx
	c.later(release)
	return nil
}

// find looks among the caller's own sandboxes, even for an admin.
func (c *call) find(id string) error {
	if s, err := c.Sessions.Get(c.caller(), id); err == nil {
		c.sandbox = sandboxOf(s)
	}
	if c.sandbox == nil {
		return fault.New(fault.NotFound, "the sandbox %.80q was not found", id)
	}
	c.entry.Session = c.sandbox.ID()
	return nil
}

// admitPublic lets anyone reach a public sandbox's ports, for as long as a key that has used it is valid.
func (c *call) admitPublic(id string) error {
	if s, err := c.Sessions.Get(everyone, id); err == nil {
		if box := sandboxOf(s); box != nil && c.isPublic(box) {
			for _, key := range box.settings().Keys {
				if c.admit(c.tokens.AdmitID, key) == nil {
					c.sandbox, c.public = box, true
					return nil
				}
			}
		}
	}
	return fault.New(fault.Denied, "the sandbox's ports need its traffic token").
		Fix("send sandbox.trafficAccessToken in the header E2B-Traffic-Access-Token, or use a profile with public_traffic")
}

// checkSignature finds the sandbox whose token signed a URL. The URL does not name it, unless its host does.
func (c *call) checkSignature(named string) (id, key string, err error) {
	query := c.request.URL.Query()
	signature, expiry := strings.ReplaceAll(query.Get("signature"), " ", "+"), query.Get("signature_expiration")
	if signature == "" {
		return "", "", unauthenticated("the call has neither a token of its sandbox nor a signature")
	}
	operation, suffix := "read", ""
	if c.request.Method == http.MethodPost {
		operation = "write"
	}
	seconds, err := strconv.ParseInt(expiry, 10, 64)
	if err == nil {
		suffix = ":" + strconv.FormatInt(seconds, 10)
	}
	// Fields are joined by colons, so a user's name must not be able to move the boundaries.
	if expiry != "" && err != nil || strings.Contains(query.Get("username"), ":") {
		return "", "", unauthenticated("invalid signature")
	}
	prefix := sha256.New()
	prefix.Write([]byte(query.Get("path") + ":" + operation + ":" + query.Get("username") + ":"))
	for _, s := range stored.Noted(c.Sessions) {
		box := sandboxOf(s)
		if box == nil || named != "" && named != s.ID() {
			continue
		}
		for _, key := range box.settings().Keys {
			sum, _ := prefix.(hash.Cloner).Clone() // SHA-256 always can
			sum.Write([]byte(c.sandboxToken(forAccess, s.ID(), key) + suffix))
			switch {
			case !equal(signature, "v1_"+base64.RawStdEncoding.EncodeToString(sum.Sum(nil))):
			case expiry != "" && seconds < time.Now().Unix():
				return "", "", unauthenticated("signature is already expired")
			default:
				return s.ID(), key, nil
			}
		}
	}
	return "", "", unauthenticated("invalid signature")
}
