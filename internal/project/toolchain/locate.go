package toolchain

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// maxVersionFile bounds a file that a repository may supply.
const maxVersionFile = 64 << 10

// searchPath returns the directories of PATH, less those of the project, whose links could point anywhere.
func (c Caller) searchPath() []string {
	var dirs []string
	for _, dir := range filepath.SplitList(c.Getenv("PATH")) {
		dir = filepath.Clean(dir)
		if filepath.IsAbs(dir) && (c.Project == "" || !under(dir, c.Project)) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// locate returns the program that a command runs, looking through the shims of version managers.
func (c Caller) locate(search []string, command string) string {
	if strings.Contains(command, "/") {
		return ""
	}
	for _, dir := range search {
		program := filepath.Join(dir, command)
		if !isProgram(program) {
			continue
		}
		for _, prefix := range c.selected(program) {
			if program = filepath.Join(prefix, "bin", command); isProgram(program) {
				return program
			}
		}
		if filepath.Base(dir) != "shims" && isProgram(filepath.Join(dir, command)) {
			return filepath.Join(dir, command)
		}
	}
	return ""
}

func isProgram(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// isShim reports whether program, which is really file, only chooses what to run.
func isShim(program, file string) bool {
	name := filepath.Base(file)
	return name != filepath.Base(program) && slices.Contains([]string{"rustup", "volta-shim", "mise", "snap"}, name)
}

// selected returns the prefixes that a version manager would choose for one of its shims.
func (c Caller) selected(program string) []string {
	dir := filepath.Dir(program)
	root := filepath.Dir(dir)
	switch {
	case filepath.Base(dir) != "shims":
		if sameFile(program, filepath.Join(dir, "rustup")) {
			return c.rustupPrefix()
		}
		return nil
	case exists(root, "installs"):
		return c.asdfPrefixes(root)
	default:
		return c.pyenvPrefixes(root)
	}
}

func sameFile(a, b string) bool {
	second, err := os.Stat(b)
	if err != nil {
		return false
	}
	first, err := os.Stat(a)
	return err == nil && os.SameFile(first, second)
}

// pyenvPrefixes serves pyenv and the managers that are built like it.
func (c Caller) pyenvPrefixes(root string) []string {
	manager := strings.TrimPrefix(filepath.Base(root), ".")
	language := map[string]string{"pyenv": "python", "rbenv": "ruby", "nodenv": "node", "goenv": "go", "jenv": "java"}[manager]
	versions := strings.ReplaceAll(c.Getenv(strings.ToUpper(manager)+"_VERSION"), ":", " ")
	if versions == "" {
		versions = cmp.Or(c.nearest("."+language+"-version"), readText(filepath.Join(root, "version")))
	}
	var prefixes []string
	for version := range strings.FieldsSeq(versions) {
		prefixes = append(prefixes, installed(filepath.Join(root, "versions"), version, ".")...)
	}
	return prefixes
}

func (c Caller) asdfPrefixes(root string) []string {
	var prefixes []string
	for line := range strings.Lines(c.nearest(".tool-versions") + "\n" + readText(filepath.Join(c.Getenv("HOME"), ".tool-versions"))) {
		if words := strings.Fields(line); len(words) > 1 {
			for _, plugin := range installed(filepath.Join(root, "installs"), words[0], "/") {
				for _, prefix := range installed(plugin, words[1], ".") {
					prefixes = append(prefixes, prefix, filepath.Join(prefix, "go"))
				}
			}
		}
	}
	return prefixes
}

func (c Caller) rustupPrefix() []string {
	root := cmp.Or(c.Getenv("RUSTUP_HOME"), filepath.Join(c.Getenv("HOME"), ".rustup"))
	var settings struct {
		Default   string            `toml:"default_toolchain"`
		Overrides map[string]string `toml:"overrides"`
	}
	var pinned struct {
		Toolchain struct{ Channel string }
	}
	_ = toml.Unmarshal([]byte(readText(filepath.Join(root, "settings.toml"))), &settings) // then there is no default
	if text := c.nearest("rust-toolchain", "rust-toolchain.toml"); toml.Unmarshal([]byte(text), &pinned) != nil {
		pinned.Toolchain.Channel = text // the older form holds only the name
	}
	channel := cmp.Or(c.Getenv("RUSTUP_TOOLCHAIN"), settings.Overrides[c.Project], pinned.Toolchain.Channel, settings.Default)
	return installed(filepath.Join(root, "toolchains"), channel, "-")
}

// installed returns the directory of a version, or of the latest that adds to its name.
// The name may come from a repository, so it only ever picks among the entries of dir.
func installed(dir, version, separator string) []string {
	entries, _ := os.ReadDir(dir) // then nothing is installed
	best, bestRank := "", -1
	for _, entry := range entries {
		if entry.Name() == version {
			return []string{filepath.Join(dir, version)}
		}
		if rest, ok := strings.CutPrefix(entry.Name(), version+separator); ok {
			if rank := rankOf(rest); rank > bestRank {
				best, bestRank = entry.Name(), rank
			}
		}
	}
	if best == "" {
		return nil
	}
	return []string{filepath.Join(dir, best)}
}

// rankOf orders the ends of version numbers, such as 9.1 and 12.0.
func rankOf(version string) int {
	first, rest, _ := strings.Cut(version, ".")
	major, _ := strconv.Atoi(first) // a name counts as zero
	minor, _ := strconv.Atoi(rest)
	return major<<16 + minor
}

// nearest returns the text of the first of the named files in the project or above it.
func (c Caller) nearest(names ...string) string {
	for dir, below := c.Project, ""; dir != below; dir, below = filepath.Dir(dir), dir {
		for _, name := range names {
			if text := readText(filepath.Join(dir, name)); text != "" {
				return text
			}
		}
	}
	return ""
}

func readText(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxVersionFile {
		return ""
	}
	text, _ := os.ReadFile(path) // a file that cannot be read chooses nothing
	return strings.TrimSpace(strings.TrimPrefix(string(text), "\ufeff"))
}
