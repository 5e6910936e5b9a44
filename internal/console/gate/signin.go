package gate

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// ProofHeader carries the half of a sign-in that the script keeps.
const ProofHeader = "Airlock-Proof"

const (
	signInLength = 12 * time.Hour
	maxPerToken  = 64
)

// signIn is one browser's use of a token. It has two secrets, and a request needs both.
// No script can read the cookie, but a browser sends it to every port of the host, a
// forwarded sandbox's included. The proof is kept in storage that only this origin has.
type signIn struct {
	cookie, proof string
	token         string // its id
	live          context.Context
	end           context.CancelFunc
}

// signIns holds the sign-ins, in memory only. The zero value is ready.
type signIns struct {
	mu      sync.Mutex
	byProof map[[sha256.Size]byte]*signIn
	byToken map[string][]*signIn // oldest first
}

func (s *signIns) add(token string) *signIn {
	in := &signIn{cookie: rand.Text(), proof: rand.Text(), token: token}
	in.live, in.end = context.WithTimeout(context.Background(), signInLength)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byProof == nil {
		s.byProof, s.byToken = map[[sha256.Size]byte]*signIn{}, map[string][]*signIn{}
	}
	if earlier := s.byToken[token]; len(earlier) >= maxPerToken {
		earlier[len(earlier)-maxPerToken].end()
	}
	s.byProof[sha256.Sum256([]byte(in.proof))] = in
	s.byToken[token] = append(s.byToken[token], in)
	context.AfterFunc(in.live, func() { s.forget(in) })
	return in
}

func (s *signIns) forget(in *signIn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byProof, sha256.Sum256([]byte(in.proof)))
	s.byToken[in.token] = slices.DeleteFunc(s.byToken[in.token], func(other *signIn) bool { return other == in })
}

// find returns a request's sign-in, or nil. Cookies of the same name that a sibling host has set are passed over.
func (s *signIns) find(r *http.Request) *signIn {
	s.mu.Lock()
	in := s.byProof[sha256.Sum256([]byte(r.Header.Get(ProofHeader)))]
	s.mu.Unlock()
	matches := func(c *http.Cookie) bool { return subtle.ConstantTimeCompare([]byte(c.Value), []byte(in.cookie)) == 1 }
	if in == nil || in.live.Err() != nil || !slices.ContainsFunc(r.CookiesNamed(cookieName(r)), matches) {
		return nil
	}
	return in
}

// cookieName has the port in it, so that two consoles on one host do not sign each other out.
func cookieName(r *http.Request) string { return "airlock" + (&url.URL{Host: r.Host}).Port() }

func cookie(r *http.Request, value string, seconds int) *http.Cookie {
	return &http.Cookie{
		Name: cookieName(r), Value: value, Path: "/console/", MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:"), // a proxy may have ended TLS
	}
}
