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
	plugins, _ := os.ReadDir(filepath.Join(root, "installs")) // then nothing is installed
	var chosen strings.Builder                                // as in .tool-versions, with what wins first
	for _, plugin := range plugins {
		chosen.WriteString(plugin.Name() + " " + c.Getenv("ASDF_"+strings.ToUpper(plugin.Name())+"_VERSION") + "\n")
	}
	for _, dir := range append(c.upwards(), c.Getenv("HOME")) {
		chosen.WriteString(readText(filepath.Join(dir, ".tool-versions")) + "\n")
	}
	var prefixes []string
	seen := map[string]bool{}
	for line := range strings.Lines(chosen.String()) {
		if words := strings.Fields(line); len(words) > 1 && !seen[words[0]] {
			seen[words[0]] = true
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
	_ = toml.Unmarshal([]byte(readText(filepath.Join(root, "settings.toml"))), &settings) // then there is no default
	channel := c.Getenv("RUSTUP_TOOLCHAIN")
	for _, dir := range c.upwards() {
		channel = cmp.Or(channel, settings.Overrides[dir], rustChannel(dir))
	}
	return installed(filepath.Join(root, "toolchains"), cmp.Or(channel, settings.Default), "-")
}

// rustChannel returns the toolchain that a file in dir names, if any.
func rustChannel(dir string) string {
	var pinned struct {
		Toolchain struct{ Channel string }
	}
	text := cmp.Or(readText(filepath.Join(dir, "rust-toolchain")), readText(filepath.Join(dir, "rust-toolchain.toml")))
	if toml.Unmarshal([]byte(text), &pinned) != nil {
		return text // the older form holds only the name
	}
	return pinned.Toolchain.Channel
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

// upwards returns the project and the directories above it, nearest first.
func (c Caller) upwards() (dirs []string) {
	for dir, below := c.Project, ""; dir != below; dir, below = filepath.Dir(dir), dir {
		dirs = append(dirs, dir)
	}
	return dirs
}

// nearest returns the text of the first file of a name in the project or above it.
func (c Caller) nearest(name string) string {
	for _, dir := range c.upwards() {
		if text := readText(filepath.Join(dir, name)); text != "" {
			return text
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
