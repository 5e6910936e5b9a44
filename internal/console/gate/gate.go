// Package gate is what a browser meets of the console: the empty page, its script
// and styles, and the sign-in that stands before every view.
package gate

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// ViewsPath is the prefix of all that needs a sign-in. Below it, a page's view has the page's own path.
const ViewsPath = "/console/views"

const (
	maxForm     = 256 << 10
	formTimeout = 30 * time.Second

	// The script is named by a nonce and not by 'self', as the E2B door serves sandboxes' files from this origin.
	pagePolicy = "default-src 'none'; script-src 'nonce-%[1]s'; style-src 'nonce-%[1]s'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types views"
	inertPolicy = "default-src 'none'; frame-ancestors 'none'; sandbox"
)

var pages = []string{"/{$}", "/new", "/sessions/{session}", "/sessions/{session}/{tab}", "/turns", "/turns/{turn}", "/usage"}

var assetTypes = map[string]string{"console.js": "text/javascript; charset=utf-8", "console.css": "text/css; charset=utf-8", "icon.svg": "image/svg+xml"}

//go:embed web/shell.html web/console.js web/console.css web/icon.svg
var web embed.FS

var shell = sync.OnceValue(func() *template.Template { return template.Must(template.ParseFS(web, "web/shell.html")) })

// assetVersion is in the assets' URLs, so that a browser may keep them for good.
var assetVersion = sync.OnceValue(func() string {
	sum := sha256.New()
	entries, _ := web.ReadDir("web") // embedded files can always be read
	for _, entry := range entries {
		content, _ := web.ReadFile("web/" + entry.Name())
		sum.Write(content)
	}
	return hex.EncodeToString(sum.Sum(nil)[:6])
})

// Tokens says who holds a secret, as auth.Tokens does. The context that it returns ends with the token.
type Tokens interface {
	Admit(ctx context.Context, secret string) (_ api.Token, _ context.Context, release func(), _ error)
	AdmitID(ctx context.Context, id string) (_ api.Token, _ context.Context, release func(), _ error)
}

// Gate lets signed-in browsers through to the views.
type Gate struct {
	Tokens Tokens
	// Views gets requests below ViewsPath. Their context has a Visitor, and ends with the sign-in or its token.
	Views http.Handler
	// SigningIn, if set, hears of each sign-in. It may refuse one as too many.
	SigningIn func(*http.Request, api.Token) error

	local   bool // the only token is a link from `airlock console`
	signIns signIns
}

type visitorKey struct{}

// Visitor returns the token with which a request was let through. It panics if the request passed no gate.
func Visitor(ctx context.Context) api.Token { return ctx.Value(visitorKey{}).(api.Token) }

// Before returns a handler that answers the console's requests and passes all others to next.
func (g *Gate) Before(next http.Handler) http.Handler {
	mux := http.NewServeMux()
	for _, page := range pages {
		mux.HandleFunc("GET "+page, g.sendShell)
	}
	mux.HandleFunc("GET /console/assets/{version}/{name}", sendAsset)
	mux.HandleFunc("POST /console/sign-in", g.signIn)
	mux.Handle("POST /console/sign-out", g.guard(http.HandlerFunc(g.signOut)))
	mux.Handle(ViewsPath+"/", g.guard(g.Views))

	origins := http.NewCrossOriginProtection()
	origins.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		Refuse(w, http.StatusForbidden, fault.New(fault.Denied, "the request came from a page of another origin").Fix("have a proxy in front pass on the Host header"))
	}))
	own := origins.Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, pattern := mux.Handler(r); pattern == "" {
			next.ServeHTTP(w, r)
			return
		}
		header := w.Header()
		header.Set("Content-Security-Policy", inertPolicy)
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		if r.ContentLength != 0 {
			r.Body = http.MaxBytesReader(w, r.Body, maxForm)
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(formTimeout))
		}
		own.ServeHTTP(w, r)
	})
}

// sendShell sends the page that every address of the console starts as. It holds nothing of any user.
func (g *Gate) sendShell(w http.ResponseWriter, _ *http.Request) {
	nonce := rand.Text()
	w.Header().Set("Content-Security-Policy", fmt.Sprintf(pagePolicy, nonce))
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	_ = shell().Execute(w, struct { // only the connection can fail
		Nonce, Assets string
		Local         bool
	}{nonce, "/console/assets/" + assetVersion(), g.local})
}

func sendAsset(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if assetTypes[name] == "" || r.PathValue("version") != assetVersion() {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", assetTypes[name])
	w.Header().Set("Cache-Control", "max-age=31536000, immutable")
	http.ServeFileFS(w, r, web, "web/"+name)
}

func (g *Gate) signIn(w http.ResponseWriter, r *http.Request) {
	token, _, release, err := g.Tokens.Admit(r.Context(), strings.TrimSpace(r.PostFormValue("token")))
	if err != nil {
		Refuse(w, http.StatusUnauthorized, err)
		return
	}
	release()
	if g.SigningIn != nil {
		if err := g.SigningIn(r, token); err != nil {
			Refuse(w, http.StatusTooManyRequests, err)
			return
		}
	}
	in := g.signIns.add(token.ID)
	http.SetCookie(w, cookie(r, in.cookie, int(signInLength.Seconds())))
	sendProof(w, in.proof)
}

func (g *Gate) signOut(w http.ResponseWriter, r *http.Request) {
	if in := g.signIns.find(r); in != nil {
		in.end()
	}
	http.SetCookie(w, cookie(r, "", -1))
	sendProof(w, "")
}

func sendProof(w http.ResponseWriter, proof string) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(map[string]string{"proof": proof})
}

func (g *Gate) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		in := g.signIns.find(r)
		if in == nil {
			Refuse(w, http.StatusUnauthorized, fault.New(fault.Unauthenticated, "you are signed out"))
			return
		}
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		defer context.AfterFunc(in.live, cancel)()
		token, ctx, release, err := g.Tokens.AdmitID(ctx, in.token)
		if err != nil {
			Refuse(w, http.StatusUnauthorized, err)
			return
		}
		defer release()
		next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, visitorKey{}, token)))
	})
}

// Refuse answers with an error, in the form that the script shows.
func Refuse(w http.ResponseWriter, status int, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(api.ErrorOf(err))
}
