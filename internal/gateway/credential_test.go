package gateway

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
)

const token = "the-real-token"

func withToken(t *testing.T, value string) Policy {
	return Policy{Allow: rulesOf(t, "*.example.com"), Credentials: []api.Credential{{Name: "TOKEN", Host: "a.example.com", Value: value}}, Key: []byte("key")}
}

func TestACredentialGoesOnlyToItsHost(t *testing.T) {
	f := start(t, withToken(t, token), func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/away" {
			http.Redirect(w, r, "https://b.example.com/", http.StatusFound)
			return
		}
		_, password, _ := r.BasicAuth()
		fmt.Fprint(w, "real: ", strings.Contains(fmt.Sprint(r.Header, r.URL, password), token))
	})
	held := f.env["TOKEN"]
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("git:"+held))
	for _, c := range [][4]string{
		{"https://a.example.com", "Authorization", "Bearer " + held, "real: true"},
		{"https://a.example.com", "Authorization", basic, "real: true"},
		{"https://a.example.com", "X-Api-Key", held, "real: true"},
		{"https://a.example.com", "Private-Token", held, "real: true"},
		{"https://a.example.com?q=" + held, "User-Agent", held, "real: false"},
		{"https://a.example.com/away", "X-Api-Key", held, "real: false"},
		{"https://b.example.com", "X-Api-Key", held, "real: false"},
		{"http://a.example.com", "X-Api-Key", held, "unencrypted"},
	} {
		wantText(t, c[0]+" "+c[1], fetch(f.transport(false), "GET "+c[0], c[1], c[2]), c[3])
	}
}

func TestACredentialNeedsAServerThatProvesItself(t *testing.T) {
	policy := Policy{Allow: rulesOf(t, "*"), Credentials: []api.Credential{{Name: "TOKEN", Host: "uncertified.test", Value: token}}}
	f := start(t, policy, func(http.ResponseWriter, *http.Request) { t.Error("the request was sent") })
	wantText(t, "a wrong certificate", fetch(f.transport(false), "GET https://uncertified.test", "X-Api-Key", f.env["TOKEN"]), "502")
}

func TestRepliesAreMasked(t *testing.T) {
	f := start(t, withToken(t, token), func(w http.ResponseWriter, r *http.Request) {
		got := r.Header.Get("Authorization")
		w.Header().Set("X-Echo", got)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "X-Late")
		defer w.Header().Set("X-Late", got)
		switch encoding := r.URL.Path[1:]; encoding {
		case "gzip":
			w.Header().Set("Content-Encoding", encoding)
			zipped := gzip.NewWriter(w)
			_, _ = io.WriteString(zipped, "body "+got)
			_ = zipped.Close()
		case "empty":
			w.Header().Set("Content-Encoding", "gzip")
			_ = http.NewResponseController(w).Flush()
		case "br":
			w.Header().Set("Content-Encoding", encoding)
			_, _ = io.WriteString(w, "body "+got)
		default:
			for _, c := range "body " + got {
				fmt.Fprintf(w, "%c", c)
				_ = http.NewResponseController(w).Flush()
			}
		}
	})
	for path, want := range map[string]string{"split": "body Bearer ***", "gzip": "body Bearer ***", "empty": "200 OK", "br": "502 Bad Gateway"} {
		request, _ := http.NewRequest(http.MethodGet, "https://a.example.com/"+path, nil)
		request.Header.Set("Authorization", "Bearer "+f.env["TOKEN"])
		request.Close = true
		conn, err := f.dialTLS("a.example.com")
		if err != nil {
			t.Fatal(err)
		}
		_ = request.Write(conn)
		raw, _ := io.ReadAll(conn)
		if bytes.Contains(raw, []byte(token)) {
			t.Errorf("%s: the sandbox got %s", path, raw)
		}
		_, body, _ := bytes.Cut(raw[bytes.LastIndex(raw, []byte("HTTP/1.1 ")):], []byte("\r\n\r\n"))
		plain, _ := io.ReadAll(httputil.NewChunkedReader(bytes.NewReader(body)))
		wantText(t, path, string(raw)+string(plain), want)
	}
}

func TestASandboxOutlivesItsServer(t *testing.T) {
	before, after := start(t, withToken(t, token), sayHost), start(t, withToken(t, ""), sayHost)
	after.roots = before.roots
	get := func() string {
		return fetch(after.transport(false), "GET https://a.example.com", "X-Api-Key", before.env["TOKEN"])
	}
	wantText(t, "without the value", get(), "no longer holds TOKEN")
	after.gate.Update(withToken(t, token))
	wantText(t, "with it again", get(), "200 hello")

	policy := withToken(t, token)
	policy.Key = []byte("another session's")
	other := start(t, policy, sayHost)
	other.roots = before.roots
	if _, err := other.dialTLS("a.example.com"); err == nil || other.env["TOKEN"] != before.env["TOKEN"] {
		t.Error("two sessions must differ in their CA and agree on their placeholder")
	}
}

func TestOpenEgressDoesNotLendACredential(t *testing.T) {
	policy := withToken(t, token)
	policy.Public, policy.Allow = true, nil
	f := start(t, policy, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Api-Key") == token) })
	wantText(t, "a host that no rule names", fetch(f.transport(false), "GET https://a.example.com", "X-Api-Key", f.env["TOKEN"]), "200 false")
}
