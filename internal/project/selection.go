package project

import (
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/internal/project/repository"
	"github.com/airlock-run/airlock/internal/tree"
)

// ignoreFile names what stays out of sandboxes even if git tracks it.
const ignoreFile = ".airlockignore"

// credentialFiles stay out unless git tracks them. docs/workspaces.md has the same list.
const credentialFiles = `
.env*
*.env
!.env*.example
!.env*.sample
!.env*.template
.npmrc
.yarnrc.yml
.pypirc
.netrc
_netrc
.git-credentials
.pgpass
.vault-token
.dockercfg
**/.docker/config.json
**/.cargo/credentials*
**/.m2/settings*.xml
**/.gem/credentials
.ssh/
.aws/
.azure/
.kube/
.gnupg/
id_rsa
id_dsa
id_ecdsa
id_ed25519
*.pem
*.key
*.p12
*.pfx
*.tfstate
*.tfstate.backup
credentials.json
`

// checkout is the project's directory or a submodule in it, with the ignore rules of its own.
type checkout struct {
	prefix string             // from the project, with a final slash; empty for the project
	mirror *repository.Mirror // nil outside git
	ignore tree.Ignore
}

// fold prepares a path or rules for c.ignore.
func (c *checkout) fold(text string) string {
	if c.mirror != nil && c.mirror.AnyCase {
		return strings.ToLower(text)
	}
	return text
}

// selection decides what is copied in. Only untracked paths cost more than a look-up.
type selection struct {
	root        string
	checkouts   []*checkout // each before those inside it
	tracked     map[string]tree.Kind
	own         map[string]bool // Airlock's directories, should they lie in the project
	above       *tree.Ignore    // from ignore files above the project, if there are any
	credentials tree.Ignore

	mu      sync.Mutex
	read    map[string]bool // directories whose .gitignore is loaded
	leftOut []tree.Skipped
}

// The reasons for leaving out what the user may expect inside.
const (
	reasonCredentials = "may hold credentials"
	reasonRepository  = "another repository's history"
)

func (s *selection) track(c *checkout) {
	previous := ""
	for i := range c.mirror.Tracked {
		t := &c.mirror.Tracked[i]
		name := c.prefix + t.Path
		s.tracked[name] = tree.File
		if t.IsSubmodule() {
			s.tracked[name] = tree.Dir
		}
		dir, _ := tree.Split(name)
		if dir == previous {
			continue
		}
		for previous = dir; dir != "" && s.tracked[dir] != tree.Dir; dir, _ = tree.Split(dir) {
			s.tracked[dir] = tree.Dir
		}
	}
}

// skip is a scan's Skip.
func (s *selection) skip(name string, kind tree.Kind) bool {
	isDir := kind == tree.Dir
	dir, base := tree.Split(name)
	if strings.EqualFold(base, ".git") {
		if c := s.checkoutOf(name); c.mirror == nil || c.prefix+base != name {
			s.leaveOut(name, reasonRepository)
		}
		return true
	}
	if isDir && s.own[name] || s.above != nil && s.above.MatchEntry(name, isDir) {
		return true
	}
	if tracked := s.tracked[name]; tracked != 0 && (tracked == tree.Dir) == isDir {
		return false
	}
	c := s.checkoutOf(name)
	s.readIgnoreFiles(c, dir)
	// A directory is entered for its tracked files even if a rule names it.
	match := (*tree.Ignore).MatchEntry
	if s.tracked[dir] != 0 {
		match = (*tree.Ignore).Match
	}
	if match(&c.ignore, c.fold(name[len(c.prefix):]), isDir) {
		return true
	}
	if match(&s.credentials, name, isDir) {
		s.leaveOut(name, reasonCredentials)
		return true
	}
	return false
}

func (s *selection) checkoutOf(name string) *checkout {
	for i := len(s.checkouts) - 1; ; i-- {
		if strings.HasPrefix(name, s.checkouts[i].prefix) {
			return s.checkouts[i]
		}
	}
}

// readIgnoreFiles loads the rules from the top of the checkout down to dir.
func (s *selection) readIgnoreFiles(c *checkout, dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; !s.read[dir]; dir, _ = tree.Split(dir) {
		s.read[dir] = true
		inside := strings.TrimSuffix((dir + "/")[len(c.prefix):], "/")
		if rules := repository.ReadRules(filepath.Join(s.root, path.Join(dir, ".gitignore"))); rules != nil {
			c.ignore.Add(c.fold(inside), []byte(c.fold(string(rules))))
		}
		if inside == "" {
			return
		}
	}
}

func (s *selection) leaveOut(name, reason string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leftOut = append(s.leftOut, tree.Skipped{Path: name, Reason: reason})
}
