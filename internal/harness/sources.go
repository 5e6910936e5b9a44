package harness

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
)

// Sources name the files on this machine that managed files are read from.
type Sources struct {
	Instructions []string
	Skills       []string          // each a skill's directory, or a directory of those
	Settings     map[string]string // by agent
}

// Read returns the sources' content, checked. An empty name stands for no file.
func (s Sources) Read() (api.ManagedFiles, error) {
	var r reader
	read := api.ManagedFiles{Settings: map[string]string{}}
	var parts []string
	for _, name := range s.Instructions {
		text, err := r.text(name)
		if err != nil {
			return read, err
		}
		parts = append(parts, strings.TrimSpace(text))
	}
	read.Instructions = strings.Join(parts, "\n\n")
	for agent, name := range s.Settings {
		text, err := r.text(name)
		if err != nil {
			return read, err
		}
		read.Settings[agent] = text
	}
	for _, dir := range s.Skills {
		skills, err := r.skills(dir)
		if err != nil {
			return read, err
		}
		read.Skills = append(read.Skills, skills...)
	}
	return read, Check(read)
}

// reader stops at the limits, however much a directory holds.
type reader struct{ files, bytes int }

func (r *reader) all(file *os.File, openErr error) ([]byte, error) {
	if openErr != nil {
		return nil, unreadable(openErr)
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, int64(maxBytes-r.bytes)+1))
	if err != nil {
		return nil, unreadable(err)
	}
	if r.bytes += len(content); r.bytes > maxBytes {
		return nil, errTooLarge()
	}
	return content, nil
}

func unreadable(err error) error {
	return fault.New(fault.Invalid, "%w", err).Fix("check the path of the instructions, skill or settings")
}

func (r *reader) text(name string) (string, error) {
	if name == "" {
		return "", nil
	}
	content, err := r.all(os.Open(name))
	if err == nil && !utf8.Valid(content) {
		err = fault.New(fault.Invalid, "%s is not UTF-8 text", name).Fix("save it as UTF-8")
	}
	return withoutBOM(string(content)), err
}

func (r *reader) skills(dir string) (skills []api.Skill, err error) {
	if dir == "" {
		return nil, nil
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if filepath.Base(dir) == skillFile {
		dir = filepath.Dir(dir)
	}
	dirs := []string{dir}
	if !isSkill(dir) {
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, unreadable(err)
		}
		dirs = nil
		for _, entry := range entries {
			if child := filepath.Join(dir, entry.Name()); isSkill(child) {
				dirs = append(dirs, child)
			}
		}
		if len(entries) > 0 && len(dirs) == 0 {
			return nil, fault.New(fault.Invalid, "neither %s nor a directory in it has a %s", dir, skillFile).Fix("name a skill's directory, or a directory of skills")
		}
	}
	for _, dir := range dirs {
		skill, err := r.skill(dir)
		if err != nil {
			return nil, err
		}
		skills = append(skills, skill)
	}
	return skills, nil
}

func isSkill(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, skillFile))
	return err == nil
}

// skill leaves out hidden files, such as .git and .env. A skill may be a stranger's, so no link may lead out of it.
func (r *reader) skill(dir string) (api.Skill, error) {
	skill := api.Skill{Name: filepath.Base(dir)}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return skill, unreadable(err)
	}
	defer root.Close()
	err = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return unreadable(err)
		}
		hidden := name != "." && strings.HasPrefix(entry.Name(), ".")
		if hidden && entry.IsDir() {
			return fs.SkipDir
		}
		if hidden || entry.IsDir() {
			return nil
		}
		info, err := root.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			return fault.New(fault.Invalid, "%s is neither a file nor a link to one inside its skill", filepath.Join(dir, name)).Fix("put a copy in its place")
		}
		if r.files++; r.files > maxFiles {
			return errTooLarge()
		}
		content, err := r.all(root.Open(name))
		skill.Files = append(skill.Files, api.SkillFile{Path: name, Content: content, Executable: info.Mode()&0o100 != 0})
		return err
	})
	return skill, err
}
