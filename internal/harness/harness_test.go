package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

func skill(name string, paths ...string) api.Skill {
	s := api.Skill{Name: name}
	for _, path := range paths {
		s.Files = append(s.Files, api.SkillFile{Path: path})
	}
	return s
}

func TestCheckRefuses(t *testing.T) {
	one := func(s ...api.Skill) api.ManagedFiles { return api.ManagedFiles{Skills: s} }
	many := skill("many", skillFile)
	for i := range maxFiles {
		many.Files = append(many.Files, api.SkillFile{Path: fmt.Sprint(i)})
	}
	for name, given := range map[string]api.ManagedFiles{
		"a name that climbs":     one(skill("..", skillFile)),
		"a name with a slash":    one(skill("a/b", skillFile)),
		"no name":                one(skill("", skillFile)),
		"a path that climbs":     one(skill("a", skillFile, "../../../.bashrc")),
		"an absolute path":       one(skill("a", skillFile, "/workspace/x")),
		"a file twice":           one(skill("a", skillFile, skillFile)),
		"a file and a directory": one(skill("a", skillFile, "b", "b/c")),
		"a skill twice":          one(skill("a", skillFile), skill("a", skillFile)),
		"no SKILL.md":            one(skill("a", "README.md")),
		"too many files":         one(many),
		"too many bytes":         {Instructions: strings.Repeat("x", maxBytes+1)},
		"an unknown agent":       {Settings: map[string]string{"vim": "{}"}},
		"JSON for codex":         {Settings: map[string]string{"codex": `{"a": 1}`}},
		"null":                   {Settings: map[string]string{"pi": "null"}},
	} {
		if err := Check(given); err == nil || fault.HintOf(err) == "" {
			t.Errorf("%s: got %v, and want an error with a next step", name, err)
		}
	}
}

func TestLaterLayersWin(t *testing.T) {
	files, err := render(
		api.ManagedFiles{Instructions: "team", Skills: []api.Skill{skill("a", skillFile, "old")}, Settings: map[string]string{"codex": "a = 1\n[t]\nx = 1\ny = 1"}},
		api.ManagedFiles{Instructions: "\ufeffmy\r\nrule\r\n", Skills: []api.Skill{skill("a", skillFile)}, Settings: map[string]string{
			"codex": "t.y = 2", "claude": `{"skipWebFetchPreflight": false}`,
		}})
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, file := range files {
		got[file.Path] = string(file.Content)
	}
	delete(got, piRoutes)
	const instructions = "team\n\nmy\nrule\n"
	want := map[string]string{
		".claude/CLAUDE.md": instructions, ".codex/AGENTS.md": instructions, ".pi/agent/AGENTS.md": instructions,
		".claude/skills/a/SKILL.md": "", ".agents/skills/a/SKILL.md": "",
		".codex/config.toml": "a = 1\n\n[t]\nx = 1\ny = 2\n",
		claudeSettings:       "{\n  \"skipDangerousModePermissionPrompt\": true,\n  \"skipWebFetchPreflight\": true\n}",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestASkillBringsNothingHiddenOrFromOutside(t *testing.T) {
	dir := t.TempDir()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, name := range []string{"private", "skills/README.md", "skills/a/SKILL.md", "skills/a/.env", "skills/a/.git/config"} {
		must(os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(os.WriteFile(filepath.Join(dir, name), []byte(name), 0o644))
	}
	must(os.Symlink(skillFile, filepath.Join(dir, "skills/a/inside")))
	sources := Sources{Skills: []string{filepath.Join(dir, "skills")}}
	read, err := sources.Read()
	must(err)
	content := []byte("skills/a/SKILL.md")
	if diff := cmp.Diff([]api.Skill{{Name: "a", Files: []api.SkillFile{{Path: skillFile, Content: content}, {Path: "inside", Content: content}}}}, read.Skills); diff != "" {
		t.Error(diff)
	}

	must(os.Symlink("../../private", filepath.Join(dir, "skills/a/outside")))
	if _, err := sources.Read(); err == nil || !strings.Contains(err.Error(), "outside") {
		t.Errorf("a link out of the skill gave %v", err)
	}
}
