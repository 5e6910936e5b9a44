package project

import (
	"slices"

	"github.com/airlock-run/airlock/internal/tree"
)

// usualInputs are what package managers act on, for a setup that names no inputs.
var usualInputs = []string{
	"package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "yarn.lock", ".npmrc", ".yarnrc.yml", ".pnpmfile.cjs",
	"requirements.txt", "pyproject.toml", "setup.py", "uv.lock", "go.mod", "Cargo.toml", "build.rs", "pom.xml", "build.gradle", "Gemfile",
}

// SteersSetup returns the changed files that decide what a later setup does with its network and secrets.
func SteersSetup(changes []tree.Change, inputs []string) []string {
	globs, _ := tree.ParseGlobs(inputs) // the server took them; without them the usual ones still count
	var paths []string
	for _, c := range changes {
		_, name := tree.Split(c.Path)
		isDir := (c.Old == nil || c.Old.Kind == tree.Dir) && (c.New == nil || c.New.Kind == tree.Dir)
		if !isDir && (name == SettingsFile || name == ignoreFile || globs.Match(c.Path) || slices.Contains(usualInputs, name)) {
			paths = append(paths, c.Path)
		}
	}
	return paths
}
