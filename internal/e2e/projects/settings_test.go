//go:build linux

package projects

import (
	"os"
	"testing"

	"github.com/airlock-run/airlock/internal/testenv"
)

func TestARepositoryIsNotTrusted(t *testing.T) {
	u := newUser(t)
	u.Env = append(u.Env, "TOKEN=correct-horse")
	const settings = "[env]\nMODE = 'test'\n[setup]\ncommands = ['export LENGTH=${#TOKEN}']\n"
	const report = `echo "$MODE,$LENGTH,$TOKEN"`
	u.Write("airlock.toml", "[env]\nMODE = 'test'")
	u.equal(u.run(report), "test,,")

	u.Write("airlock.toml", settings+"secrets = ['TOKEN']\n")
	u.Fails(125, script(report), "--secret TOKEN", "airlock trust")
	u.equal(u.run(report, "--no-repo-config"), ",,")
	u.equal(u.run(report, "--secret", "TOKEN", "--env", "MODE=flag"), "flag,13,")

	declined := u.StartTerminal(24, 80, "trust")
	declined.Await("[y/N]")
	declined.Type("n\n")
	declined.Wait()
	u.Fails(125, script(report), "not trusted")
	u.equal(u.OK("trust"), settings+"secrets = ['TOKEN']")
	u.equal(u.run(report), "test,13,")

	u.Fails(0, script(`echo '# more' >>airlock.toml`, "--apply"), "review before the next run")
	u.Fails(125, script(report), "has changed since you trusted it")
}

func TestBadInputStartsNothing(t *testing.T) {
	u := newUser(t)
	u.Write("bad/airlock.toml", "[setup]\ncomands = []")
	u.Write("bad.env", "A=1\noops")
	for want, flags := range map[string][]string{
		"is not a size":                 {"--memory", "lots"},
		"does not exist":                {"--dir", "missing"},
		"only one":                      {"--dir", ".", "--empty"},
		"export UNSET_SECRET":           {"--secret", "UNSET_SECRET"},
		"not a value":                   {"--secret", "A=b"},
		"NAME@HOST":                     {"--credential", "HOME"},
		"SRC:DST":                       {"--secret-file", "bad.env"},
		"NAME:IP":                       {"--add-host", "db"},
		"no such file":                  {"--mount", "missing"},
		"no such program":               {"--tool", "missing-tool"},
		"bad.env:2":                     {"--env-file", "bad.env"},
		"cannot be written":             {"--patch", "missing/out.patch"},
		"inside the workspace":          {"--output", "../x"},
		":2: unknown key setup.comands": {"--dir", "bad"},
	} {
		u.Fails(125, script("true", flags...), want)
	}
	if _, err := os.Stat(u.Dir); err == nil {
		t.Error("the installation has files")
	}
}

func TestSetupIsCached(t *testing.T) {
	u := newUser(t)
	u.sh(`git init -q; echo 1 >lock; echo 1 >code; echo built >.gitignore; commit one`)
	build := func(says string, flags ...string) string {
		t.Helper()
		return u.Fails(0, script("cat built", append(flags, "--setup", "(ls; cat /proc/sys/kernel/random/uuid) >built")...), says).Stdout
	}
	expect := func(hit bool, a, b string) {
		t.Helper()
		if (a == b) != hit {
			t.Errorf("want a hit: %v; got %q and %q", hit, a, b)
		}
	}
	first := build("")
	u.sh(`touch lock; git status >/dev/null`)
	expect(true, first, build("cache"))
	u.sh(`echo 2 >lock`)
	expect(false, first, build("lock"))

	narrow := build("", "--setup-input", "lock")
	u.sh(`echo 2 >code; commit two`)
	expect(true, narrow, build("cache", "--setup-input", "lock"))
	expect(false, narrow, build("", "--setup-input", "lock", "--no-cache"))
}

func TestInitWritesASetupThatWorks(t *testing.T) {
	u := newUser(t)
	u.Env = []string{} // the real home, where version managers are
	for program, c := range map[string]struct{ files, command, want string }{
		"npm": {
			`echo '{"name":"p","scripts":{"test":"node t.js"}}' >package.json; echo '{"name":"p","lockfileVersion":3,"packages":{"":{"name":"p"}}}' >package-lock.json
			echo 'console.log("ok")' >t.js; printf 'audit=false\nupdate-notifier=false\n' >.npmrc; git init -q; git add .npmrc`,
			"npm test --silent", "ok",
		},
		"go": {`printf 'module p\ngo 1.20\n' >go.mod; echo 'package p' >p.go`, "go list ./...", "p"},
	} {
		testenv.Program(t, program)
		project := u.in(program)
		project.sh(c.files)
		project.OK("init")
		u.equal(project.run(c.command), c.want)
	}
}
