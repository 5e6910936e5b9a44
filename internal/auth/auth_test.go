package auth

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/store"
	"github.com/airlock-run/airlock/internal/testenv"
)

func openStore(t *testing.T, dir string) *store.Store {
	db := testenv.Must(store.Open(t.Context(), filepath.Join(dir, "airlock.db")))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func admit(t *testing.T, tokens *Tokens, secret string) (context.Context, error) {
	_, ctx, release, err := tokens.Admit(t.Context(), secret)
	if err == nil {
		t.Cleanup(release)
	}
	return ctx, err
}

func TestRevokingAUserEndsOnlyTheirCallsAndLasts(t *testing.T) {
	dir := t.TempDir()
	db := openStore(t, dir)
	tokens := testenv.Must(LoadTokens(t.Context(), db))
	first := testenv.Must(tokens.Issue(t.Context(), api.TokenRequest{User: "Member"}))
	second := testenv.Must(tokens.Issue(t.Context(), api.TokenRequest{User: " member"}))
	other := testenv.Must(tokens.Issue(t.Context(), api.TokenRequest{User: "outsider"}))
	ofFirst, ofOther := testenv.Must(admit(t, tokens, first.Secret)), testenv.Must(admit(t, tokens, other.Secret))

	if revoked := testenv.Must(tokens.RevokeUser(t.Context(), "MEMBER")); len(revoked) != 2 {
		t.Errorf("revoked %v, want both of the user's tokens", revoked)
	}
	<-ofFirst.Done()
	if !errors.Is(context.Cause(ofFirst), errRevoked) || ofOther.Err() != nil {
		t.Errorf("the open calls ended with %v and %v", context.Cause(ofFirst), ofOther.Err())
	}

	reloaded := testenv.Must(LoadTokens(t.Context(), db))
	for secret, want := range map[string]error{first.Secret: errRevoked, second.Secret: errRevoked, other.Secret: nil, other.ID: errUnknown, "": errUnknown} {
		if _, err := admit(t, reloaded, secret); !errors.Is(err, want) {
			t.Errorf("%q: got %v, want %v", secret, err, want)
		}
	}
	for _, file := range testenv.Must(filepath.Glob(filepath.Join(dir, "*"))) {
		if bytes.Contains(testenv.Must(os.ReadFile(file)), []byte(strings.TrimPrefix(other.Secret, secretPrefix))) {
			t.Errorf("%s holds a token's secret", file)
		}
	}
}

func TestExpiryEndsAnOpenCall(t *testing.T) {
	tokens := testenv.Must(LoadTokens(t.Context(), openStore(t, t.TempDir())))
	issued := testenv.Must(tokens.Issue(t.Context(), api.TokenRequest{User: "member", TTL: api.Duration(300 * time.Millisecond)}))
	ctx, err := admit(t, tokens, issued.Secret)
	if err == nil { // on a slow disk it has expired already
		<-ctx.Done()
		err = context.Cause(ctx)
	}
	if _, again := admit(t, tokens, issued.Secret); !errors.Is(err, errExpired) || !errors.Is(again, errExpired) {
		t.Errorf("got %v, then %v", err, again)
	}
}

func TestBadUsersAndIDsAreRefused(t *testing.T) {
	tokens := testenv.Must(LoadTokens(t.Context(), openStore(t, t.TempDir())))
	for _, user := range []string{"", "Local", "a b", "-a", "a/b", "a\nb", strings.Repeat("a", 129)} {
		if _, err := tokens.Issue(t.Context(), api.TokenRequest{User: user}); !fault.Is(err, fault.Invalid) {
			t.Errorf("%q: got %v", user, err)
		}
	}
	if _, err := tokens.Revoke(t.Context(), "airlock_secret"); !fault.Is(err, fault.NotFound) || strings.Contains(err.Error(), "airlock_secret") {
		t.Errorf("got %v", err)
	}
}

func TestAuditPagesFiltersAndForgetsTheOldest(t *testing.T) {
	db := openStore(t, t.TempDir())
	audit := NewAudit(db, slog.Default())
	for i := range 10 {
		audit.Record(api.AuditEntry{User: []string{"member", "outsider"}[i%2], Detail: strconv.Itoa(i)})
	}
	details := func(query api.AuditQuery) (joined string) {
		for _, entry := range testenv.Must(audit.Read(t.Context(), query)) {
			joined += entry.Detail
		}
		return joined
	}
	if got := details(api.AuditQuery{User: "Outsider", Before: 9, Limit: 3}); got != "753" {
		t.Errorf("a page of one user's entries is %q", got)
	}
	if err := db.Write(t.Context(), func(tx *store.Tx) error { return tx.AddAudit(nil, 4) }); err != nil {
		t.Fatal(err)
	}
	if got := details(api.AuditQuery{Limit: 100}); got != "9876" {
		t.Errorf("the log kept %q", got)
	}
}
