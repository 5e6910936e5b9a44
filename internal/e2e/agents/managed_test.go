//go:build linux

package agents_test

import (
	"testing"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/e2e"
	"github.com/airlock-run/airlock/internal/fault"
)

func manifest(instructions string, skills ...string) api.ManagedFiles {
	files := api.ManagedFiles{Instructions: instructions}
	for _, name := range skills {
		files.Skills = append(files.Skills, api.Skill{Name: name, Files: []api.SkillFile{
			{Path: "SKILL.md", Content: []byte("the-text-of-" + name + "\n")},
			{Path: "scripts/run", Content: []byte("echo the-text-of-" + name + "\n"), Executable: true},
		}})
	}
	return files
}

func refresh(t *testing.T, h *e2e.Home, session string, files api.ManagedFiles) {
	t.Helper()
	if _, err := h.Client().SetManagedFiles(t.Context(), session, files); err != nil {
		t.Fatal(fault.Describe(err))
	}
}

// readable returns all that the agents' directories hold, through links too.
func readable(h *e2e.Home, session string) string {
	return h.Shell(session, "cd; find -L .claude .agents .codex .pi -type f -exec cat {} + 2>/dev/null; true")
}

func TestARemovedSkillStaysGone(t *testing.T) {
	h, _ := withStandIn(t)
	h.OK("create", "--name", "work")
	refresh(t, h, "work", manifest("first", "old", "kept"))
	wantAll(t, "a skill's script", h.Shell("work", "~/.agents/skills/old/scripts/run"), "the-text-of-old")
	h.Shell("work", "cd ~/.claude/skills; echo my-note > old/note; mkdir own; echo my-skill > own/SKILL.md")
	h.OK("checkpoint", "work", "early")

	check := func(when, session string) {
		t.Helper()
		wantNone(t, "the home "+when, readable(h, session), "the-text-of-old")
		wantAll(t, "the home "+when, readable(h, session), "the-text-of-kept", "my-note", "my-skill")
		h.Shell(session, "test ! -e ~/.agents/skills/old")
	}
	h.OK("park", "work")
	h.KillServer()
	refresh(t, h, "work", manifest("second", "kept"))
	if state := h.JSON[api.Session]("status", "work").State; state != api.StateParked {
		t.Errorf("a refresh left a parked session %s", state)
	}
	check("after the refresh", "work")
	h.OK("park", "work")
	check("after a park", "work")
	h.KillServer()
	h.OK("gc")
	check("after a restart", "work")
	h.OK("fork", "work", "--name", "copy", "--checkpoint", "early")
	check("of a fork of a checkpoint", "copy")
	h.OK("rollback", "work", "early")
	check("after a rollback", "work")

	if given, err := h.Client().ManagedFiles(t.Context(), "copy"); err != nil || given.Instructions != "second" {
		t.Errorf("the fork was given %+v, %v", given, err)
	}
	refresh(t, h, "copy", api.ManagedFiles{})
	wantNone(t, "the fork's home", readable(h, "copy"), "the-text-of", "first", "second")
	if diff := h.OK("diff", "work"); diff != "" {
		t.Errorf("managed files show in the diff: %s", diff)
	}
}

func TestLinksWhereManagedFilesGo(t *testing.T) {
	h, _ := withStandIn(t)
	for _, name := range []string{"CLAUDE.md", "docs/SKILL.md", "docs/old/SKILL.md", "docs/skills/old/SKILL.md", "docs/CLAUDE.md"} {
		h.Write(name, "the-projects\n")
	}
	for name, trap := range map[string]string{
		"file":         "ln -sf /workspace/CLAUDE.md .claude/CLAUDE.md",
		"dangling":     "ln -sf /workspace/new.md .claude/CLAUDE.md",
		"hard link":    "echo my-file > own; ln -f own .claude/CLAUDE.md",
		"pipe":         "rm .claude/CLAUDE.md; mkfifo .claude/CLAUDE.md",
		"removed file": "ln -sf /workspace/CLAUDE.md .claude/skills/old/SKILL.md",
		"skill":        "rm -r .claude/skills/old; ln -s /workspace/docs .claude/skills/old",
		"moved skill":  "mv .claude/skills/old moved; ln -s ~/moved .claude/skills/old",
		"skills":       "rm -r .claude/skills; ln -s /workspace/docs .claude/skills",
		"top":          "rm -r .claude; ln -s /workspace/docs .claude",
		"loop":         "rm -r .claude; ln -s .claude .claude",
	} {
		t.Run(name, func(t *testing.T) {
			h := h.For(t)
			session := h.OK("create")
			refresh(t, h, session, manifest("first", "old"))
			h.Shell(session, "cd; set -e; echo my-file > own; "+trap)
			refresh(t, h, session, manifest("second", "new"))
			wantNone(t, "the home", readable(h, session), "the-text-of-old", "first", "the-projects")
			wantAll(t, "the home", h.Shell(session, "cd; cat .claude/CLAUDE.md .claude/skills/new/SKILL.md own"), "second\nthe-text-of-new\nmy-file")
			if diff := h.OK("diff", session); diff != "" {
				t.Errorf("the refresh reached the project: %s", diff)
			}
			h.OK("rm", session)
		})
	}
}

func TestARefreshFailsRatherThanTouchOthersFiles(t *testing.T) {
	h, _ := withStandIn(t)
	for name, c := range map[string]struct{ trap, mend, want string }{
		"a user's file":     {"mkdir .codex; echo mine > .codex/AGENTS.md", "grep mine .codex/AGENTS.md && rm -r .codex", "~/.codex/AGENTS.md is a file"},
		"a user's link":     {"ln -s /workspace .codex", "rm .codex", "~/.codex is a link"},
		"a directory":       {"mkdir .claude/CLAUDE.md", "rmdir .claude/CLAUDE.md", "~/.claude/CLAUDE.md is a directory"},
		"a locked skill":    {"chmod 555 .claude/skills/old", "chmod 755 .claude/skills/old", "permission denied"},
		"an unlisted skill": {"chmod 111 .claude/skills/old", "chmod 755 .claude/skills/old", "permission denied"},
	} {
		t.Run(name, func(t *testing.T) {
			h := h.For(t)
			h.Write(h.Path("rules.md"), "second")
			session := h.OK("create", "--model-route", "anthropic", "--tool", "claude")
			refresh(t, h, session, manifest("", "old"))
			h.Shell(session, "cd; set -e; "+c.trap)
			args := []string{"agent", "claude", "--session", session, "--instructions", h.Path("rules.md"), "--skill", "", "echo started"}
			wantNone(t, "the output", h.Fails(api.ExitAirlock, args, "refresh the managed files", c.want).Stdout, "started")

			h.Shell(session, "cd; "+c.mend)
			h.OK(args...)
			wantNone(t, "the home", readable(h, session), "the-text-of-old")
		})
	}
}
