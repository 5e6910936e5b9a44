package repository

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// setting is one line of git's configuration.
type setting struct{ key, value string }

func (s setting) parts() (section, subsection, name string) {
	section, rest, _ := strings.Cut(s.key, ".")
	i := strings.LastIndexByte(rest, '.')
	return section, rest[:max(i, 0)], rest[i+1:]
}

// configuration is what git would use in a repository, from all of its files.
type configuration struct {
	settings []setting
	users    []setting // those that the repository itself cannot have supplied
	files    []string
}

func (r *Repository) readConfiguration(ctx context.Context) (configuration, error) {
	listing, err := r.git().run(ctx, "config", "--list", "--null", "--show-scope", "--show-origin")
	home, _ := os.UserHomeDir() // without one there are no such files
	c := configuration{files: []string{filepath.Join(home, ".gitconfig"), userFile("config")}}
	for fields := strings.Split(listing, "\x00"); len(fields) >= 3; fields = fields[3:] {
		key, value, hasValue := strings.Cut(fields[2], "\n")
		if !hasValue {
			value = "true"
		}
		c.settings = append(c.settings, setting{key, value})
		if fields[0] == "global" || fields[0] == "system" {
			c.users = append(c.users, setting{key, value})
		}
		if file, ok := strings.CutPrefix(fields[1], "file:"); ok && !slices.Contains(c.files, file) {
			c.files = append(c.files, file)
		}
	}
	return c, err
}

func valueOf(settings []setting, key string) string {
	for _, s := range slices.Backward(settings) {
		if s.key == key {
			return s.value
		}
	}
	return ""
}

func (c configuration) objectFormat() string {
	return cmp.Or(valueOf(c.settings, "extensions.objectformat"), "sha1")
}

// userFile returns the default place of one of the user's own git files.
func userFile(name string) string {
	home, _ := os.UserHomeDir() // without one there is no such file
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git", name)
}

// rulesFile returns the file of rules that a setting names, with its links resolved.
func (r *Repository) rulesFile(settings []setting, key, fallback string) string {
	file := cmp.Or(valueOf(settings, key), userFile(fallback))
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(file, "~/") {
		file = filepath.Join(home, file[2:])
	} else if !filepath.IsAbs(file) {
		file = filepath.Join(r.top, file)
	}
	resolved, _ := filepath.EvalSymlinks(file) // it need not exist
	return cmp.Or(resolved, file)
}

func formatSettings(objectFormat string) []setting {
	if objectFormat == "sha1" {
		return []setting{{"core.repositoryformatversion", "0"}}
	}
	return []setting{{"core.repositoryformatversion", "1"}, {"extensions.objectformat", objectFormat}}
}

// carried returns the settings that git needs inside to report what it does
// outside. None of them names a program or holds a credential.
func (c configuration) carried(branch string, withRemotes, withUpstream bool) []setting {
	kept := append(formatSettings(c.objectFormat()), setting{"core.bare", "false"}, setting{"gc.auto", "0"})
	for _, s := range c.settings {
		section, subsection, name := s.parts()
		switch section + "." + name {
		case "core.filemode", "core.autocrlf", "core.eol", "core.symlinks", "submodule.active", "submodule.ignore":
		case "submodule.url":
			s.value = withoutCredentials(s.value)
		case "remote.url", "remote.fetch":
			if name == "url" {
				s.value = withoutCredentials(s.value)
			}
			if !withRemotes || strings.Contains(subsection, ":") {
				continue
			}
		case "branch.remote", "branch.merge":
			if !withUpstream || "refs/heads/"+subsection != branch {
				continue
			}
		default:
			continue
		}
		kept = append(kept, s)
	}
	if valueOf(c.settings, "filter.lfs.clean") != "" {
		// Not the long-running filter: without git-lfs in the image, that one stops git altogether.
		kept = append(kept, setting{"filter.lfs.clean", "git-lfs clean -- %f"}, setting{"filter.lfs.smudge", "git-lfs smudge -- %f"})
	}
	return kept
}

// withoutCredentials keeps what locates a repository. Over HTTP, even a user's name is often a token.
func withoutCredentials(address string) string {
	if !strings.Contains(address, "://") && !strings.Contains(address, "::") {
		if user, host, ok := strings.Cut(address, "@"); ok && strings.Contains(user, ":") {
			return host
		}
		return address
	}
	parsed, err := url.Parse(address)
	if err != nil || parsed.Opaque != "" {
		return ""
	}
	clean := url.URL{Scheme: parsed.Scheme, Host: parsed.Host, Path: parsed.Path}
	if parsed.Scheme == "ssh" && parsed.User != nil {
		clean.User = url.User(parsed.User.Username())
	}
	return clean.String()
}

func formatConfig(settings []setting) string {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace
	var text strings.Builder
	previous := ""
	for _, s := range settings {
		heading, subsection, name := s.parts()
		if subsection != "" {
			heading += ` "` + escape(subsection) + `"`
		}
		if heading != previous {
			fmt.Fprintf(&text, "[%s]\n", heading)
		}
		fmt.Fprintf(&text, "\t%s = \"%s\"\n", name, escape(s.value))
		previous = heading
	}
	return text.String()
}

// ruleSource is a file of patterns, and the way from where they apply down to the project.
type ruleSource struct{ file, prefix string }

// above lists the files of one name in the directories above the project, outermost first.
func (r *Repository) above(name string) []ruleSource {
	var sources []ruleSource
	for dir, prefix := r.top, r.prefix; prefix != ""; {
		sources = append(sources, ruleSource{filepath.Join(dir, name), prefix})
		next, rest, _ := strings.Cut(prefix, "/")
		dir, prefix = filepath.Join(dir, next), rest
	}
	return sources
}

// RulesAbove returns the rules that files of one name above the project lay down for it.
func (r *Repository) RulesAbove(name string) string { return joinRules(r.above(name)) }

// joinRules restates files in the syntax of .gitignore for the project's directory.
func joinRules(sources []ruleSource) string {
	return restate(sources, func(line string) (before, pattern, after string) {
		pattern = strings.TrimPrefix(line, "!")
		return line[:len(line)-len(pattern)], pattern, ""
	})
}

// joinAttributes does so for files in the syntax of .gitattributes.
func joinAttributes(sources []ruleSource) string {
	return restate(sources, func(line string) (before, pattern, after string) {
		pattern = strings.TrimLeft(line, " \t")
		ends := " \t"
		if strings.HasPrefix(pattern, `"`) {
			before, pattern, ends = `"`, pattern[1:], `"`
		}
		end := strings.IndexAny(pattern+ends, ends)
		return before, pattern[:end], pattern[end:]
	})
}

func restate(sources []ruleSource, split func(line string) (before, pattern, after string)) string {
	var rules []string
	for _, source := range sources {
		for line := range strings.Lines(strings.TrimPrefix(string(ReadRules(source.file)), "\ufeff")) {
			line = strings.TrimRight(line, "\r\n")
			if line == "" || line[0] == '#' {
				continue
			}
			before, pattern, after := split(line)
			for _, restated := range descend(pattern, source.prefix) {
				rules = append(rules, before+restated+after)
			}
		}
	}
	return lines(rules)
}

// descend returns the patterns that match, from a directory further down, what one does from above.
func descend(pattern, prefix string) []string {
	patterns := []string{pattern}
	for dir := range strings.FieldsFuncSeq(prefix, func(r rune) bool { return r == '/' }) {
		var inside []string
		for _, pattern := range patterns {
			anchored := strings.Contains(strings.TrimRight(pattern, "/ "), "/")
			first, rest, _ := strings.Cut(strings.TrimPrefix(pattern, "/"), "/")
			if !anchored || first == "**" {
				inside = append(inside, pattern)
			}
			for first == "**" { // it may also stand for no directory
				first, rest, _ = strings.Cut(rest, "/")
			}
			if matched, _ := path.Match(first, dir); anchored && matched && rest != "" { // a bad pattern matches nothing
				inside = append(inside, "/"+rest)
			}
		}
		slices.Sort(inside)
		patterns = slices.Compact(inside)
	}
	return patterns
}
