// Package consoletest visits the console without a browser, for tests and benchmarks.
package consoletest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/console/gate"
	"github.com/airlock-run/airlock/internal/store"
)

// Visitor sends what the console's script would.
type Visitor struct {
	URL    string
	Header http.Header // of every request; a Host in it is the request's
}

// SignIn trades a token, or the secret of a link, for a cookie and a proof.
func SignIn(ctx context.Context, address, token string) (Visitor, error) {
	v := Visitor{URL: address, Header: http.Header{}}
	response, err := v.Open(ctx, "POST /console/sign-in", url.Values{"token": {token}})
	if err != nil {
		return v, err
	}
	defer response.Body.Close()
	var answer struct{ Proof, Message string }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Proof == "" {
		return v, errors.Join(errors.New(answer.Message), err)
	}
	cookie := response.Cookies()[0]
	return v.With("Cookie", cookie.Name+"="+cookie.Value).With(gate.ProofHeader, answer.Proof), nil
}

// With returns the visitor with one header changed.
func (v Visitor) With(name, value string) Visitor {
	header := http.Header{}
	maps.Copy(header, v.Header)
	header.Set(name, value)
	return Visitor{v.URL, header}
}

// Open makes a request, whose pattern is "METHOD /path". It follows no redirect.
func (v Visitor) Open(ctx context.Context, pattern string, form url.Values) (*http.Response, error) {
	method, path, _ := strings.Cut(pattern, " ")
	request, err := http.NewRequestWithContext(ctx, method, v.URL+path, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	request.Header, request.Host = v.With("Content-Type", "application/x-www-form-urlencoded").Header, v.Header.Get("Host")
	return http.DefaultTransport.RoundTrip(request)
}

// Page returns the first drawing of a page.
func (v Visitor) Page(ctx context.Context, path string) (string, error) {
	response, err := v.Open(ctx, "GET "+gate.ViewsPath+path, nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	var first struct{ HTML string }
	if err := json.NewDecoder(response.Body).Decode(&first); err != nil || first.HTML == "" {
		return "", errors.Join(fmt.Errorf("%s gave %s and no page", path, response.Status), err)
	}
	return first.HTML, nil
}

// Crowd stores the records of n sessions, named crowd-1 and so on, whose setup failed and that so
// have no files. No server may have the database open, now or when disperse is called.
func Crowd(database, owner string, n int) (disperse func() error, _ error) {
	each := func(write func(tx *store.Tx, row store.Session) error) error {
		db, err := store.Open(context.Background(), database)
		if err != nil {
			return err
		}
		defer db.Close()
		now := time.Now()
		record := fmt.Appendf(nil, `{"plan":{"profile":"default","provider":"native","image":"host"},"retention":{"ttl":"24h"},"used_at":%q}`, now.Format(time.RFC3339))
		return db.Write(context.Background(), func(tx *store.Tx) (err error) {
			for i := 1; i <= n && err == nil; i++ {
				err = write(tx, store.Session{
					ID: fmt.Sprintf("crowd%07d", i), Name: fmt.Sprint("crowd-", i), Owner: owner,
					State: api.StateSetupFailed, CreatedAt: now.Add(time.Duration(i-n) * time.Second), Record: record,
				})
			}
			return err
		})
	}
	disperse = func() error {
		return each(func(tx *store.Tx, row store.Session) error { return tx.DeleteSession(row.ID) })
	}
	return disperse, each((*store.Tx).PutSession)
}
