package redact

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/airlock-run/airlock/internal/testenv"
)

// maskSlowly is the definition: each run of bytes that lie in some needle becomes one Mask.
func maskSlowly(needles [][]byte, text string) string {
	covered := make([]bool, len(text))
	for at := range len(text) {
		for _, needle := range needles {
			if strings.HasPrefix(text[at:], string(needle)) {
				for i := range needle {
					covered[at+i] = true
				}
			}
		}
	}
	var out strings.Builder
	for i := range len(text) {
		if !covered[i] {
			out.WriteByte(text[i])
		} else if i == 0 || !covered[i-1] {
			out.WriteString(Mask)
		}
	}
	return out.String()
}

func TestEverySplitGivesTheSameResult(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Two letters make secrets that overlap and contain each other.
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab]{6,9}`), 1, 3).Draw(t, "secrets")
		piece := rapid.OneOf(rapid.SampledFrom(secrets), rapid.StringMatching(`[ab ]{0,7}`))
		text := strings.Join(rapid.SliceOfN(piece, 0, 6).Draw(t, "pieces"), "")
		m := New(secrets)
		want := maskSlowly(m.Needles(), text)
		if m.Contains(text) != (want != text) {
			t.Fatalf("Contains(%q) = %v", text, want == text)
		}
		for first := range len(text) + 1 {
			for _, step := range []int{1, 4, len(text)} {
				var got strings.Builder
				w := m.Writer(&got)
				_, _ = io.WriteString(w, text[:first])
				for at := first; at < len(text); at += step {
					_, _ = io.WriteString(w, text[at:min(at+step, len(text))])
				}
				if err := w.Close(); err != nil || got.String() != want {
					t.Fatalf("%q split at %d, then every %d: got %q, %v; want %q", text, first, step, got.String(), err, want)
				}
			}
		}
	})
}

func TestEncodedSecretsAreFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[!-~][ -~]{4,60}[!-~]`).Draw(t, "secret")
		text := rapid.StringN(0, 5, -1).Draw(t, "before") + secret + rapid.StringN(0, 5, -1).Draw(t, "after")
		m := New([]string{secret})
		for _, encoded := range []string{
			base64.StdEncoding.EncodeToString([]byte(text)), base64.RawURLEncoding.EncodeToString([]byte(text)),
			url.QueryEscape(text), url.PathEscape(text),
		} {
			if !m.Contains(encoded) {
				t.Fatalf("%q is not found in %q", secret, encoded)
			}
		}
	})
}

func TestWrappedBase64IsFound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[!-~]{14,200}`).Draw(t, "secret")
		width, end := rapid.SampledFrom([]int{20, 60, 64, 76}).Draw(t, "width"), rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "end")
		m := New([]string{secret})
		for before := range width {
			var text, masked strings.Builder
			encoded := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\x00", before) + secret + "\n"))
			for line := range slices.Chunk([]byte(encoded), width) {
				text.WriteString(string(line) + end)
			}
			w := m.Writer(&masked)
			for part := range slices.Chunk([]byte(text.String()), 3) {
				_, _ = w.Write(part)
			}
			_ = w.Close()
			// Left are the padding in front, up to seven characters at the secret's start, and up to five at its end.
			left := strings.NewReplacer(Mask, "", end, "").Replace(masked.String())
			if !m.Contains(text.String()) || len(left) > before*8/6+7+5 {
				t.Fatalf("%q is masked as %q", text.String(), masked.String())
			}
		}
	})
}

func TestWhatAShellPrintsIsMasked(t *testing.T) {
	bash := testenv.Program(t, "bash")
	for _, secret := range []string{"it's a $TAIL", "esc\x1b\t'TAIL", "two\nlines\"TAIL", strings.Repeat("long", 30) + "TAIL"} {
		cmd := exec.Command(bash, "-c", `set -x; : "$S"; declare -p S; printf '%q\n' "$S"; echo "$S" | base64`)
		cmd.Env = append(cmd.Environ(), "S="+secret)
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatal(err)
		}
		got := New([]string{secret}).String(string(output))
		if strings.Contains(got, "TAIL") || strings.Contains(got, base64.StdEncoding.EncodeToString([]byte(secret[:6]))) {
			t.Errorf("%q shows in:\n%s", secret, got)
		}
	}
}

func TestLinesOfASecretFile(t *testing.T) {
	m := New([]string{"-----BEGIN PRIVATE KEY-----\r\nMIIEvQIBADANBgkqhkiG\r\n}\r\n-----END PRIVATE KEY-----\r\n", "short"})
	const public = "-----BEGIN PRIVATE KEY----- } short "
	if got := m.String(public + "MIIEvQIBADANBgkqhkiG"); got != public+Mask {
		t.Errorf("got %q", got)
	}
}

func TestPartsOfASettingsFile(t *testing.T) {
	const token = "Zq8v1Kd0pXw3Lm5nTb7c"
	for _, c := range []struct{ file, innocent string }{
		{"registry=https://npm.example.com/8f3a2c1d-77e0-4b1a/\n//npm.example.com/:_authToken=" + token, "npm ci --registry=https://npm.example.com/8f3a2c1d-77e0-4b1a/"},
		{"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\r\n<password>" + token + "</password>", `<?xml version="1.0" encoding="UTF-8"?>`},
		{"machine git.example.com login ci password " + token, "machine git.example.com"},
		{"{\n\"auth_uri\": \"https://example.com/oauth2\",\n\"client_secret\": \"" + token + "\"\n}", `"auth_uri": "https://example.com/oauth2",`},
		{"postgres://app:" + token + "@db.example.com/app", "db.example.com/app"},
		{"//a.example.com/:_authToken=${PACKAGE_REGISTRY_TOKEN}\ntoken = '" + token + "'", "${PACKAGE_REGISTRY_TOKEN}"},
		{"-----BEGIN PRIVATE KEY-----\n" + token + "\n-----END PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----"},
	} {
		m := New([]string{c.file})
		if header := "Bearer " + token; !m.Contains(header) || m.String(header) != "Bearer "+Mask {
			t.Errorf("the token of %q is not found alone", c.file)
		}
		if m.Contains(c.innocent) {
			t.Errorf("%q counts as a secret of %q", c.innocent, c.file)
		}
	}
	m := New([]string{"user=app\npassword=hunter2\nnote = correct horse battery"})
	if text := "hunter2, note = correct horse battery"; m.String(text) != Mask+", "+Mask || m.Contains(text) || !m.Contains("password=hunter2") {
		t.Errorf("doubtful parts should be masked and prove nothing: %q", m.String(text))
	}
}

func TestOnlyATruePrefixIsHeldBack(t *testing.T) {
	var got bytes.Buffer
	w := New([]string{"hunter2-token"}).Writer(&got)
	for _, step := range [][2]string{{"$ ", "$ "}, {"hunt", "$ "}, {"!", "$ hunt!"}, {"hunter2-token", "$ hunt!" + Mask}, {" h\n", "$ hunt!" + Mask + " h\n"}} {
		if _, _ = io.WriteString(w, step[0]); got.String() != step[1] {
			t.Fatalf("after %q: got %q, want %q", step[0], got.String(), step[1])
		}
	}
}

func BenchmarkWriter(b *testing.B) {
	chunk := bytes.Repeat([]byte("added 212 packages, and audited 213 in 3s\n"), 800)
	w := New([]string{"ghp_16C7e42F292c6912E7710c838347Ae178B4a"}).Writer(io.Discard)
	b.SetBytes(int64(len(chunk)))
	for b.Loop() {
		_, _ = w.Write(chunk)
	}
}
