//go:build unix

package project

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/config"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/testenv"
)

func (f fixture) combine(dir, text string, flags Settings) (Settings, error) {
	testenv.Check(f.T, os.WriteFile(f.path(dir+"/"+SettingsFile), []byte(text), 0o644))
	defaults := config.Default(false)
	own, err := defaults.Profile(config.DefaultProfile)
	testenv.Check(f.T, err)
	return f.open(dir).Combine(flags, own)
}

func TestUntrustedFileSetsWhatStaysInside(t *testing.T) {
	got, err := newFixture(t).combine("p", "\ufeffimage = 'node:22'\r\n"+`env = {A = "file", B = "file"}
		[setup]
		commands = ["npm ci"]
		[agent]
		services = ["redis-server", {command = "postgres", ready = "pg_isready"}]
		[limits]
		cpus = 1
		memory = "2 GB"`, Settings{Env: map[string]string{"B": "flag"}, Limits: api.Limits{Memory: 8 << 30}})
	testenv.Check(t, err)
	request, err := got.Request(os.LookupEnv)
	testenv.Check(t, err)
	want := api.CreateRequest{
		Image: "node:22", Env: map[string]string{"A": "file", "B": "flag"}, Hosts: map[string]string{},
		Setup:  api.Setup{Commands: []string{"npm ci"}},
		Agent:  api.Agent{Services: []api.Service{{Command: "redis-server"}, {Command: "postgres", Ready: "pg_isready"}}},
		Limits: api.Limits{CPUs: 1, Memory: 8 << 30},
	}
	if diff := cmp.Diff(want, request); diff != "" {
		t.Error(diff)
	}
}

func TestReachingOutTakesTrust(t *testing.T) {
	f := newFixture(t)
	f.sh(".", "mkdir copy")
	for text, flag := range map[string]string{
		`setup.secrets = ["TOKEN"]`:          "--secret TOKEN",
		`setup.secret_files = ["~/.k:~/.k"]`: "--secret-file " + f.dir + "/.k:~/.k",
		`setup.allow = ["10.0.0.1"]`:         "--setup-allow 10.0.0.1",
		`setup.root = true`:                  "--setup-root",
		`setup.timeout = "1h"`:               "--setup-timeout 1h",
		`agent.allow = ["example.com"]`:      "--allow example.com",
		`agent.credentials = ["K@a.com"]`:    "--credential K@a.com",
		`pass_env = ["HOME"]`:                "--env HOME",
		`mounts = [".."]`:                    "--mount " + f.dir,
		`image = "~/app.tar"`:                "--image docker-archive:" + f.dir + "/app.tar",
		`tools = ["aws"]`:                    "--tool aws",
		`hosts = {db = "10.0.0.1"}`:          "--add-host db:10.0.0.1",
		`image = "oci:/images/x"`:            "--image oci:/images/x",
		`provider = "docker"`:                "--provider docker",
		`profile = "large"`:                  "--profile large",
		`limits.memory = "64g"`:              "--memory 64g",
		`limits.cpus = 3`:                    "--cpus 3",
	} {
		refused := func(dir, text string) {
			if _, err := f.combine(dir, text, Settings{}); !fault.Is(err, fault.Denied) || !strings.HasSuffix(err.Error(), flag) {
				t.Errorf("%s in %s: got %v, want a refusal that names %s", text, dir, err, flag)
			}
		}
		refused("p", text)
		file, err := f.open("p").ReadSettings()
		testenv.Check(t, err)
		testenv.Check(t, f.open("p").Trust(file))
		_, err = f.combine("p", text, Settings{})
		testenv.Check(t, err)
		refused("copy", text)
		refused("p", text+"\n# edited")
	}
	_, err := f.combine("p", `agent.allow = ["a.com"]`, Settings{Agent: AgentSettings{Allow: []string{"a.com"}}})
	testenv.Check(t, err)
}

func TestBadSettingsNameTheLineAndTheKey(t *testing.T) {
	f := newFixture(t)
	for text, want := range map[string]string{
		"[setup]\ncomands = []":                    "airlock.toml:2: unknown key setup.comands",
		"\n[limits]\nmemory = 'lots'":              `airlock.toml:3: limits.memory: "lots" is not a size`,
		"[setup]\ncommands = 'npm ci'":             "airlock.toml:2: setup.commands: this string should be a list in [brackets]",
		"[env]\nPORT = 80":                         "airlock.toml:2: env.PORT: this integer should be text in quotes",
		"image =\u00a0'a'":                         "airlock.toml:1: the line has a no-break space",
		"[setup]\ntimeout = 600":                   `"600" is not a duration`,
		"[[agent.services]]\nreddy = 'x'":          "airlock.toml:2: unknown key agent.services.reddy",
		"image = 'a'\nimage = 'b'":                 "airlock.toml:2",
		strings.Repeat("# padding\n", maxSettings): "larger than 1m",
	} {
		if _, err := f.combine("p", text, Settings{}); !fault.Is(err, fault.Invalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestEnvFile(t *testing.T) {
	path := t.TempDir() + "/env"
	read := func(text string) (map[string]string, error) {
		testenv.Check(t, os.WriteFile(path, []byte(text), 0o600))
		return ReadEnvFile(path)
	}
	const clean = "# note\nA=1\n\n export B = two words # note\nC=\"x\\n\\\"y\" # note\nD='$HOME\\n'\nE=\nF=a#b=$HOME\nG=\"two\nlines\"\nH= # none"
	want := map[string]string{"A": "1", "B": "two words", "C": "x\n\"y", "D": `$HOME\n`, "E": "", "F": "a#b=$HOME", "G": "two\nlines", "H": ""}
	for _, text := range []string{clean, "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n")} {
		got, err := read(text)
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%v\n%s", err, diff)
		}
	}
	for text, want := range map[string]string{
		"A=1\nhunter2":        "env:2: the line does not",
		"\n\nA=\"hunter2":     "env:3: the quote is never closed",
		"A='hunter2' x":       "env:1: there is text after",
		"\xff\xfeA\x00=\x001": "not UTF-8",
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestInitNarrowsInputsOnlyWhereThatIsSafe(t *testing.T) {
	for _, c := range []struct {
		files, command string
		narrow         bool
	}{
		{`echo {} >package.json; touch package-lock.json`, "npm ci", true},
		{`echo '{"scripts":{"prepare":"tsc"}}' >package.json; touch package-lock.json`, "npm ci", false},
		{`echo '{"packageManager":"pnpm@9.1.0+sha"}' >package.json; touch pnpm-lock.yaml`, "pnpm@9.1.0", true},
		{`echo '{"workspaces":[]}' >package.json; touch yarn.lock`, "yarn install --frozen-lockfile", false},
		{`echo {} >package.json; echo __metadata: >yarn.lock`, "yarn install --immutable", false},
		{`echo six >requirements.txt`, "pip install -r requirements.txt", true},
		{`echo '-e .' >requirements.txt`, "pip install -r requirements.txt", false},
		{`echo six >base.txt; ln -s base.txt requirements.txt`, "pip install -r requirements.txt", false},
		{`touch uv.lock requirements.txt`, "uv sync", false},
		{`touch go.mod`, "go mod download", true},
		{`touch go.mod Cargo.toml`, "cargo fetch", false},
		{`touch pom.xml`, "dependency:go-offline", false},
		{`true`, "", false},
	} {
		f := newFixture(t)
		f.sh("p", c.files)
		_, err := f.open("p").Init()
		testenv.Check(t, err)
		got, err := f.open("p").Combine(Settings{}, config.Profile{})
		if err != nil || !strings.Contains(strings.Join(got.Setup.Commands, "\n"), c.command) || (len(got.Setup.Inputs) > 0) != c.narrow {
			t.Errorf("%s: got %+v, %v", c.files, got.Setup, err)
		}
		if _, err := f.open("p").Init(); !fault.Is(err, fault.Exists) {
			t.Errorf("a second init: got %v", err)
		}
	}
}
