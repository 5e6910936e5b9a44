//go:build linux

package setup_test

import (
	"bytes"
	"encoding/base64"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
)

const (
	secret = "s3cr3t/To+ken&Value=42"
	// plainValue is not secret, but belongs only in private state.
	plainValue = "plain-but-private-value"
)

func homeWithSecret(t *testing.T) *e2e.Home {
	h := e2e.New(t)
	h.Env = append(h.Env, "TOKEN="+secret)
	return h
}

func holdsSecret(text []byte) bool {
	return slices.ContainsFunc([]string{secret, url.QueryEscape(secret), base64.StdEncoding.EncodeToString([]byte(secret))[:24]},
		func(form string) bool { return bytes.Contains(text, []byte(form)) })
}

// checkNoSecretOnDisk searches the database, the logs, the caches and the workspaces.
func checkNoSecretOnDisk(t *testing.T, h *e2e.Home) {
	t.Helper()
	searched := 0
	_ = filepath.WalkDir(h.Dir, func(path string, entry fs.DirEntry, err error) error {
		// What is in the trash is being deleted at this moment.
		if err == nil && entry.IsDir() && entry.Name() == "trash" {
			return fs.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			searched++
			if content, _ := os.ReadFile(path); holdsSecret(content) {
				t.Errorf("%s holds the secret", path)
			}
		}
		return nil
	})
	if searched == 0 {
		t.Error("the home has no files")
	}
}

func TestSecretsReachNoOutputOrSavedState(t *testing.T) {
	h := homeWithSecret(t)
	create := h.Run("create", "--empty", "--name", "job", "--secret", "TOKEN", "--env", "PLAIN="+plainValue,
		"--setup", `echo "length ${#TOKEN}"; set -x; : "$TOKEN"; set +x`,
		"--setup", `printf 'split %s' "${TOKEN:0:9}"; sleep 0.1; printf '%s\n' "${TOKEN:9}" >&2`,
		"--setup", `printf %s "$TOKEN" | base64; printf 'user:%s' "$TOKEN" | base64; echo s3cr3t%2FTo%2Bken%26Value%3D"$((6*7))"`,
		"--setup", `export REGISTRY="https://x:$TOKEN@example.com" HARMLESS=yes`)
	if create.Code != 0 || !strings.Contains(create.Stderr, "length 22") || !strings.Contains(create.Stderr, "split ***\n") || !strings.Contains(create.Stderr, "does not get REGISTRY") {
		t.Fatal(create)
	}

	inside := h.Shell("job", `env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null; true`)
	if !strings.Contains(inside, "HARMLESS=yes") || !strings.Contains(inside, "PLAIN="+plainValue) {
		t.Errorf("the agent phase lacks its variables: %q", inside)
	}
	log, err := h.Client().SetupLog(t.Context(), "job")
	if err != nil || !bytes.Contains(log, []byte("length 22")) {
		t.Errorf("the log is %q, %v", log, err)
	}
	serverLog, _ := os.ReadFile(filepath.Join(h.Dir, "server.log"))
	public := h.OK("status", "job", "--json") + h.OK("events", "job") + h.OK("ls", "--json") + string(serverLog)
	for where, text := range map[string]string{"the output": create.Stderr, "the agent phase": inside, "the log": string(log), "the public record": public} {
		if holdsSecret([]byte(text)) {
			t.Errorf("%s holds the secret: %q", where, text)
		}
	}
	if strings.Contains(public, plainValue) {
		t.Errorf("a variable's value is public: %q", public)
	}
	if got := h.JSON[api.Session]("status", "job").Withheld; !slices.Equal(got, []string{"REGISTRY", "TOKEN"}) {
		t.Errorf("withheld %q", got)
	}
	checkNoSecretOnDisk(t, h)
}

func TestASecretLeftInAFileFailsSetup(t *testing.T) {
	h := homeWithSecret(t)
	for command, named := range map[string]string{
		`echo "//registry/:_authToken=$TOKEN" > ~/.npmrc`:                     "/home/user/.npmrc",
		`printf 'user:%s' "$TOKEN" | base64 > auth`:                           "/workspace/auth",
		`git init -q . && git remote add origin "https://x:$TOKEN@host/repo"`: "/workspace/.git/config",
		`mkdir d; echo "$TOKEN" > d/f; chmod 0 d/f d`:                         "/workspace/d/f",
		`ln -s "$TOKEN" link`:                                                 "/workspace/link",
	} {
		result := h.Fails(api.ExitSetupFailed, []string{"run", "--empty", "--secret", "TOKEN", "--setup", command, "--", "echo", "agent"}, named, "--secret-file")
		if result.Stdout != "" || holdsSecret([]byte(result.Stderr)) {
			t.Errorf("%s: %s", command, result)
		}
	}
	checkNoSecretOnDisk(t, h)
}

func TestSecretFilesExistOnlyDuringSetup(t *testing.T) {
	h := e2e.New(t)
	source := h.Path("npmrc")
	h.Write(source, "token="+secret+"\n")
	h.Write("settings.ini", "the project's own\n")
	result := h.Run("run", "--secret-file", source+":~/.config/tool/rc", "--secret-file", source+":settings.ini",
		"--setup", `wc -c < ~/.config/tool/rc; cat settings.ini; stat -L -c 'mode %a' settings.ini; stat -f -c %T settings.ini`,
		"--", "sh", "-c", `ls -A . ~/.config/tool; cat settings.ini`)
	if want := "29\n***\nmode 600\ntmpfs\n"; result.Code != 0 || !strings.Contains(result.Stderr, want) {
		t.Errorf("setup should print %q: %s", want, result)
	}
	if want := ".:\nsettings.ini\n\n/home/user/.config/tool:\nthe project's own\n"; result.Stdout != want {
		t.Errorf("the agent phase finds %q, want %q", result.Stdout, want)
	}
	h.Fails(api.ExitSetupFailed, []string{"run", "--secret-file", source + ":~/rc", "--setup", "cat ~/rc > copy", "--", "true"}, "/workspace/copy")

	// What a settings file shares with the project is no secret, and its password alone is one.
	const declaration = `<?xml version="1.0" encoding="UTF-8"?>` + "\n"
	h.Write("pom.xml", declaration)
	h.Write(source, declaration+"<password>"+secret+"</password>\n")
	h.OK("run", "--secret-file", source+":~/rc", "--setup", "true", "--", "true")
	result = h.Fails(api.ExitSetupFailed, []string{"run", "--secret-file", source + ":~/rc", "--setup", "sed '1d; s/<[^>]*>//g' ~/rc | tee alone", "--", "true"}, "in /workspace/alone\n")
	if holdsSecret([]byte(result.Stderr)) {
		t.Errorf("the password is not masked: %s", result)
	}
	checkNoSecretOnDisk(t, h)
}
