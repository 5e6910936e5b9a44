package harness

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/workspace"
)

// The limits of what one caller or one profile gives.
const (
	maxFiles     = 1000
	maxBytes     = 8 << 20
	maxSkillPath = 255
)

const skillFile = "SKILL.md"

func errTooLarge() error {
	return fault.New(fault.TooLarge, "the instructions, skills and settings are over the limit of %d files or %s", maxFiles, api.Size(maxBytes)).
		Fix("give fewer skills, or keep their data in the project")
}

// Check refuses managed files that could not be written, or that an agent could not read.
func Check(given api.ManagedFiles) error {
	count, size := 0, len(given.Instructions)
	for name, text := range given.Settings {
		agent, err := Find(name)
		if err != nil {
			return err
		}
		if size += len(text); size > maxBytes {
			return errTooLarge()
		}
		if name != agent.Name {
			return fault.New(fault.Invalid, "there are settings for %q", name).Fix("write %s", agent.Name)
		}
		if _, err := decode(agent.settings, text); err != nil {
			return fault.New(fault.Invalid, "the settings for %s cannot be read: %w", name, err).Fix("write them as %s", strings.ToUpper(path.Ext(agent.settings)[1:]))
		}
	}
	names := map[string]bool{}
	for _, skill := range given.Skills {
		for _, file := range skill.Files {
			count, size = count+1, size+len(file.Content)
		}
		if count > maxFiles {
			return errTooLarge()
		}
		if names[skill.Name] {
			return fault.New(fault.Invalid, "two skills are called %.80q", skill.Name).Fix("rename one, or leave it out")
		}
		names[skill.Name] = true
		if err := checkSkill(skill); err != nil {
			return err
		}
	}
	if size > maxBytes {
		return errTooLarge()
	}
	return nil
}

func checkSkill(skill api.Skill) error {
	usable := func(name string) bool { return len(name) <= maxSkillPath && tree.CheckPath(name) == nil }
	if !usable(skill.Name) || strings.Contains(skill.Name, "/") {
		return fault.New(fault.Invalid, "a skill cannot be called %.80q", skill.Name).Fix("give it a name that a directory could have")
	}
	paths := map[string]bool{}
	for _, file := range skill.Files {
		if !usable(file.Path) || paths[file.Path] {
			return fault.New(fault.Invalid, "the skill %s cannot have a file %.80q", skill.Name, file.Path).
				Fix("give each file once, with a plain relative path of at most %d bytes", maxSkillPath)
		}
		paths[file.Path] = true
	}
	for name := range paths {
		for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
			if paths[dir] {
				return fault.New(fault.Invalid, "the skill %s has both a file and a directory %q", skill.Name, dir).Fix("rename one")
			}
		}
	}
	if !paths[skillFile] {
		return fault.New(fault.Invalid, "the skill %s has no %s", skill.Name, skillFile).Fix("add one")
	}
	return nil
}

// render returns the whole manifest, for every agent, since a session may run any of them.
// The layers have passed Check, and later ones win.
func render(layers ...api.ManagedFiles) ([]workspace.ManagedFile, error) {
	var instructions []string
	skills := map[string]api.Skill{}
	for _, layer := range layers {
		if text := strings.TrimSpace(withoutBOM(layer.Instructions)); text != "" {
			instructions = append(instructions, strings.ReplaceAll(text, "\r\n", "\n")+"\n")
		}
		for _, skill := range layer.Skills {
			skills[skill.Name] = skill
		}
	}

	files := map[string]workspace.ManagedFile{}
	add := func(name string, content []byte, executable bool) {
		files[name] = workspace.ManagedFile{Path: name, Content: content, Executable: executable}
	}
	for _, agent := range agents {
		if instructions != nil {
			add(agent.instructions, []byte(strings.Join(instructions, "\n")), false)
		}
		for _, skill := range skills {
			for _, file := range skill.Files {
				add(path.Join(agent.skills, skill.Name, file.Path), file.Content, file.Executable)
			}
		}
		for name, content := range agent.files {
			add(name, []byte(content), false)
		}
		settings, err := agent.renderSettings(layers)
		if err != nil {
			return nil, err
		}
		if settings != nil {
			add(agent.settings, settings, false)
		}
	}
	return slices.SortedFunc(maps.Values(files), func(a, b workspace.ManagedFile) int { return strings.Compare(a.Path, b.Path) }), nil
}

// renderSettings returns nil if there are none.
func (a Agent) renderSettings(layers []api.ManagedFiles) ([]byte, error) {
	var merged object
	for _, layer := range layers {
		document, err := decode(a.settings, layer.Settings[a.Name])
		if err != nil {
			return nil, err
		}
		merged = overlay(merged, document)
	}
	if merged = overlay(merged, a.required); len(merged) == 0 {
		return nil, nil
	}
	return encode(a.settings, merged)
}
