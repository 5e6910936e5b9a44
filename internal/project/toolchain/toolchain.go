// Package toolchain finds the compilers and runtimes on the caller's PATH, so that
// a sandbox over the host image has the same ones. It reads a few files and runs nothing.
package toolchain

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
)

// Caller is whose toolchains to find.
type Caller struct {
	Getenv  func(string) string
	Project string // where version files are looked for; may be empty
}

// Set is what a sandbox needs in order to have some tools.
type Set struct {
	Mounts []string
	Path   []string
	Env    map[string]string
}

// kind is a toolchain that comes in without being asked for.
type kind struct {
	command string
	marker  string   // a glob that only this toolchain's own prefix matches; none for a lone program
	private []string // what may hold credentials in that prefix
}

var kinds = []kind{
	{"node", "include/node", []string{"etc"}},
	{"python3", "lib/python3*/os.py", []string{"pip.conf", ".condarc"}},
	{"ruby", "lib/ruby", []string{"etc"}},
	{"go", "pkg/tool", nil},
	{"cargo", "lib/rustlib", nil},
	{"java", "lib/jvm.cfg", []string{"conf/management"}},
	{"mvn", "bin/m2.conf", []string{"conf/settings.xml"}},
	{"gradle", "lib/gradle-launcher-*", []string{"init.d", "gradle.properties"}},
	{command: "uv"}, {command: "uvx"}, {command: "bun"}, {command: "deno"},
}

// The host image has these already, and the second list is on its PATH.
var (
	imageDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64"}
	imagePath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}
)

// Find returns the common toolchains that the caller has, and the named tools.
func (c Caller) Find(tools []string) (Set, error) {
	set := Set{Env: map[string]string{}}
	search := c.searchPath()
	for _, k := range kinds {
		if program := c.locate(search, k.command); program != "" {
			c.addKnown(&set, k, program)
		}
	}
	for _, name := range tools {
		program := c.locate(search, name)
		if program == "" {
			return Set{}, fault.New(fault.Invalid, "--tool %s: there is no such program on your PATH", name).
				Fix("name a command, or bring its directory in with --mount")
		}
		if err := c.addTool(&set, program); err != nil {
			return Set{}, err
		}
	}
	return set, nil
}

// Has reports whether name is a command of the caller's, which --tool could bring in.
func (c Caller) Has(name string) bool { return c.locate(c.searchPath(), name) != "" }

func (c Caller) addKnown(set *Set, k kind, program string) {
	file, err := filepath.EvalSymlinks(program)
	if err != nil || needsOwnLoader(file) {
		return
	}
	prefix := filepath.Dir(filepath.Dir(file))
	switch {
	case under(file, imageDirs...):
		if under(program, imageDirs...) {
			file = program
		}
	case k.marker == "":
		if isShim(program, file) {
			return
		}
		set.mount(file)
	case matches(prefix, k.marker) && !c.isShared(prefix):
		set.mountWithout(prefix, k.private)
	default:
		return
	}
	set.addPath(filepath.Dir(file))
	if k.command == "java" && !under(program, imagePath...) {
		set.Env["JAVA_HOME"] = prefix
	}
}

// addTool brings in a program, with the code beside it but no settings.
func (c Caller) addTool(set *Set, program string) error {
	file, err := filepath.EvalSymlinks(program)
	if err != nil {
		return err
	}
	if isShim(program, file) {
		return fault.New(fault.Invalid, "--tool: %s is a version manager's shim", program).
			Fix("put the version's own bin directory first on your PATH")
	}
	dir := filepath.Dir(file)
	switch prefix := filepath.Dir(dir); {
	case strings.Contains(file, "/node_modules/"):
		set.mount(nodePackage(file))
	case filepath.Base(dir) == "bin" && !c.isShared(prefix):
		for _, part := range []string{"bin", "lib", "lib64", "libexec", "share", "pyvenv.cfg"} {
			if exists(prefix, part) {
				set.mount(filepath.Join(prefix, part))
			}
		}
	default:
		set.mount(file)
	}
	if filepath.Base(file) != filepath.Base(program) {
		dir = filepath.Dir(program)
		set.mount(program)
	}
	set.addPath(dir)
	return nil
}

// nodePackage returns the directory of the installed npm package that holds file or,
// where its dependencies lie beside it, the directory of them all.
func nodePackage(file string) string {
	root, inside, _ := strings.Cut(file, "/node_modules/")
	name, rest, _ := strings.Cut(inside, "/")
	if strings.HasPrefix(name, "@") {
		scoped, _, _ := strings.Cut(rest, "/")
		name += "/" + scoped
	}
	modules := filepath.Join(root, "node_modules")
	var manifest struct{ Dependencies, OptionalDependencies map[string]string }
	_ = json.Unmarshal([]byte(readText(filepath.Join(modules, name, "package.json"))), &manifest) // then it has none
	for _, needs := range []map[string]string{manifest.Dependencies, manifest.OptionalDependencies} {
		for need := range needs {
			if !exists(modules, name, "node_modules", need) && exists(modules, need) {
				return modules
			}
		}
	}
	return filepath.Join(modules, name)
}

// isShared reports whether dir holds more than one program's installation:
// a home, a directory such as ~/.local, ~/.cargo or /opt, or conda's root.
func (c Caller) isShared(dir string) bool {
	home, parent := filepath.Clean(c.Getenv("HOME")), filepath.Dir(dir)
	return under(home, dir) || dir == "/" || dir == "/opt" || exists(dir, "condabin") ||
		parent == home && strings.HasPrefix(filepath.Base(dir), ".")
}

// needsOwnLoader reports whether file links against a package manager's whole store.
func needsOwnLoader(file string) bool { return under(file, "/nix", "/gnu", "/home/linuxbrew", "/snap") }

func (s *Set) mount(path string) {
	if !under(path, imageDirs...) && !under(path, s.Mounts...) {
		s.Mounts = append(s.Mounts, path)
	}
}

// mountWithout mounts dir whole, or piece by piece if it holds any of the private paths.
func (s *Set) mountWithout(dir string, private []string) {
	if !slices.ContainsFunc(private, func(path string) bool { return exists(dir, path) }) {
		s.mount(dir)
		return
	}
	children, _ := os.ReadDir(dir) // what cannot be listed stays out
	for _, child := range children {
		if slices.Contains(private, child.Name()) || !exists(dir, child.Name()) {
			continue
		}
		var below []string
		for _, path := range private {
			if rest, ok := strings.CutPrefix(path, child.Name()+"/"); ok {
				below = append(below, rest)
			}
		}
		s.mountWithout(filepath.Join(dir, child.Name()), below)
	}
}

func (s *Set) addPath(dir string) {
	if !slices.Contains(imagePath, dir) && !slices.Contains(s.Path, dir) {
		s.Path = append(s.Path, dir)
	}
}

// under reports whether path is one of dirs or lies below one.
func under(path string, dirs ...string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") })
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

func matches(dir, glob string) bool {
	found, _ := filepath.Glob(filepath.Join(dir, glob)) // a name that reads as a bad pattern matches nothing
	return len(found) > 0
}
