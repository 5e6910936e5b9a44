package project

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/project/repository"
)

// recipe installs what one package manager needs to work offline afterwards.
type recipe struct {
	manager  string
	commands []string
	inputs   []string // nil if the commands may read any file
}

// Init writes an airlock.toml for the package managers that the project uses, and returns their names.
func (p *Project) Init() ([]string, error) {
	var managers, commands, inputs []string
	narrow := true
	for _, r := range []recipe{p.nodeRecipe(), p.pythonRecipe(), p.goRecipe(), p.cargoRecipe(), p.mavenRecipe()} {
		if r.manager != "" {
			managers, commands, inputs = append(managers, r.manager), append(commands, r.commands...), append(inputs, r.inputs...)
			narrow = narrow && r.inputs != nil
		}
	}
	text := "[setup]\n# These run first, in one shell, with the network. What they export reaches the agent phase.\n" + tomlList("commands", commands)
	if narrow && len(inputs) > 0 && !slices.ContainsFunc(inputs, p.isLink) {
		text += "# Setup sees only these files, and runs again only when one of them changes.\n" + tomlList("inputs", inputs)
	}
	text += "\n[agent]\n# The agent phase is offline. To allow hosts, list them and run `airlock trust`.\n# allow = [\"api.example.com\"]\n"

	path := filepath.Join(p.Dir, SettingsFile)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return nil, fault.New(fault.Exists, "%s already exists", path).Fix("edit it, or remove it to start again")
	} else if err != nil {
		return nil, err
	}
	_, err = file.WriteString(text)
	return managers, errors.Join(err, file.Close())
}

func tomlList(key string, items []string) string {
	var list strings.Builder
	for _, item := range items {
		fmt.Fprintf(&list, "\n  '%s',", item)
	}
	if len(items) > 0 {
		list.WriteByte('\n')
	}
	return key + " = [" + list.String() + "]\n"
}

// Has reports whether anything is at a path of the project.
func (p *Project) Has(name string) bool { return exists(filepath.Join(p.Dir, name)) }

// isLink is true of an input that setup could not read without another file.
func (p *Project) isLink(name string) bool {
	_, err := os.Readlink(filepath.Join(p.Dir, name))
	return err == nil
}

// text returns the start of a file, or nothing.
func (p *Project) text(name string) string {
	return strings.TrimPrefix(string(repository.ReadRules(filepath.Join(p.Dir, name))), "\ufeff")
}

// find returns the first group of the pattern's first match.
func find(pattern, text string) string {
	return append(regexp.MustCompile(pattern).FindStringSubmatch(text), "", "")[1]
}

func (p *Project) nodeRecipe() recipe {
	if !p.Has("package.json") {
		return recipe{}
	}
	manifest := p.text("package.json")
	pinned := func(manager string) string {
		return find(`"packageManager"\s*:\s*"`+manager+`@(\d+\.\d+\.\d+)`, manifest)
	}
	install := func(pkg, command string) []string {
		return []string{"npm install --global --prefix ~/.local " + pkg, `export PATH="$HOME/.local/bin:$PATH"`, command}
	}
	var r recipe
	switch {
	case p.Has("pnpm-lock.yaml"):
		format := find(`lockfileVersion: ['"]?(\d+)`, p.text("pnpm-lock.yaml"))
		version := cmp.Or(pinned("pnpm"), map[string]string{"5": "7", "6": "8"}[format], "10")
		r = recipe{"pnpm", install("pnpm@"+version, "pnpm install --frozen-lockfile"), []string{"pnpm-lock.yaml"}}
	case strings.Contains(p.text("yarn.lock"), "__metadata:"): // its plugins and patches may be anywhere
		return recipe{"yarn", install("@yarnpkg/cli-dist@"+cmp.Or(pinned("yarn"), "4"), "yarn install --immutable"), nil}
	case p.Has("yarn.lock"):
		r = recipe{"yarn", install("yarn@1", "yarn install --frozen-lockfile"), []string{"yarn.lock", ".yarnrc", ".yarn"}}
	case p.Has("package-lock.json"), p.Has("npm-shrinkwrap.json"):
		r = recipe{"npm", []string{"npm ci"}, []string{"package-lock.json", "npm-shrinkwrap.json"}}
	default:
		r = recipe{"npm", []string{"npm install --no-package-lock"}, nil}
	}
	// Scripts that run on install, workspaces and local packages read the project's other files.
	const readsMore = `("(?:(?:pre|post)?(?:install|prepare)|prepublish|workspaces|patchedDependencies|prisma)"\s*:|"(?:file:|link:|\.\.?/[^"]*\.tgz))`
	r.inputs = append(r.inputs, "package.json", ".npmrc")
	if find(readsMore, manifest) != "" || slices.ContainsFunc([]string{"binding.gyp", "pnpm-workspace.yaml", ".pnpmfile.cjs"}, p.Has) {
		r.inputs = nil
	}
	return r
}

func (p *Project) pythonRecipe() recipe {
	r := recipe{manager: "pip", commands: []string{"python3 -m venv ~/.venv", ". ~/.venv/bin/activate"}}
	switch {
	case p.Has("uv.lock"):
		return recipe{manager: "uv", commands: []string{
			`command -v uv >/dev/null || { python3 -m venv ~/.uv; ~/.uv/bin/pip install uv; export PATH="$PATH:$HOME/.uv/bin"; }`,
			"uv sync --frozen", ". .venv/bin/activate", "export UV_OFFLINE=1 UV_FROZEN=1",
		}}
	case p.Has("requirements.txt"):
		install, all := "pip install", ""
		for _, name := range []string{"requirements.txt", "requirements-dev.txt", "requirements-test.txt"} {
			if p.Has(name) {
				install, all, r.inputs = install+" -r "+name, all+p.text(name)+"\n", append(r.inputs, name)
			}
		}
		if find(`(?m)(^\s*(?:-[ercf]|--(?:editable|requirement|constraint|find-links)|\.|[\w.-]+/)|file:|\.whl)`, all) != "" {
			r.inputs = nil
		}
		r.commands = append(r.commands, install)
	case p.Has("setup.py"), strings.Contains(p.text("pyproject.toml"), "[project]"):
		r.commands = append(r.commands, "pip install --editable .")
	default:
		return recipe{}
	}
	return r
}

func (p *Project) goRecipe() recipe {
	r := recipe{manager: "Go", commands: []string{"go mod download"}}
	switch {
	case p.Has("go.work"), find(`(=>\s*\.)`, p.text("go.mod")) != "": // other modules of the project's own
	case p.Has("go.mod"):
		r.inputs = []string{"go.mod", "go.sum"}
	default:
		return recipe{}
	}
	return r
}

func (p *Project) cargoRecipe() recipe {
	if !p.Has("Cargo.toml") {
		return recipe{}
	}
	return recipe{manager: "Cargo", commands: []string{"cargo fetch", "export CARGO_NET_OFFLINE=true"}}
}

func (p *Project) mavenRecipe() recipe {
	if !p.Has("pom.xml") {
		return recipe{}
	}
	maven := "mvn"
	if p.Has("mvnw") {
		maven = "sh mvnw"
	}
	// Surefire chooses what to download only when tests run. A project that does not build yet must still get through.
	return recipe{manager: "Maven", commands: []string{
		maven + " --batch-mode dependency:go-offline",
		maven + " --batch-mode --quiet --fail-never package -Dmaven.test.failure.ignore",
	}}
}
