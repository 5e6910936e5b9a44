// Package imageref reads the names of images and decides which of them an
// allowlist admits. Every spelling of an image parses to one Ref.
package imageref

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/airlock-run/airlock/internal/fault"
)

// Kind says where an image comes from.
type Kind string

// The kinds of reference. Layout and Archive are also the prefixes that spell them.
const (
	Host     Kind = "host"           // the server's own system directories
	Registry Kind = "registry"       // [REGISTRY/]REPOSITORY[:TAG][@DIGEST]
	Layout   Kind = "oci"            // oci:DIRECTORY[:NAME]
	Archive  Kind = "docker-archive" // docker-archive:FILE[:NAME], from docker save
)

const (
	dockerHub = "docker.io"
	maxLength = 4096
)

// Package name accepts ".." and empty segments, by which a repository could leave a pattern.
var repositoryGrammar = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]+)?(/[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*)+$`)
})

// Ref is a normalised reference. Refs are comparable.
type Ref struct {
	Kind       Kind
	Repository string // with its registry, such as docker.io/library/python
	Tag        string // empty beside a Digest. In a local image, the name that picks one of several
	Digest     string
	Path       string // absolute
}

// Parse reads a reference. It touches neither the disk nor the network.
func Parse(text string) (Ref, error) {
	text = strings.TrimSpace(text)
	if len(text) > maxLength {
		return Ref{}, fault.New(fault.TooLarge, "the image reference is longer than %d bytes", maxLength)
	}
	if text == string(Host) {
		return Ref{Kind: Host}, nil
	}
	if ref, ok := splitLocal(text); ok {
		if !path.IsAbs(ref.Path) {
			return Ref{}, fault.New(fault.Invalid, "the path in image %q is not absolute", text).Fix("write %s:/full/path", ref.Kind)
		}
		ref.Path = path.Clean(ref.Path)
		return ref, nil
	}
	if looksLikePath(text) {
		return Ref{}, fault.New(fault.Invalid, "image %q is a path", text).
			Fix("write oci:/full/path for an OCI layout, or docker-archive:/full/path for a file from docker save")
	}
	return parseRegistry(text)
}

func splitLocal(text string) (Ref, bool) {
	prefix, rest, found := strings.Cut(text, ":")
	if kind := Kind(prefix); found && (kind == Layout || kind == Archive) {
		where, tag, _ := strings.Cut(rest, ":")
		// Saved images are often named after their tags, as python:3.12.tar is.
		if stem, after, found := strings.Cut(rest+":", ".tar:"); found && kind == Archive {
			where, tag = stem+".tar", strings.TrimSuffix(after, ":")
		}
		return Ref{Kind: kind, Path: where, Tag: tag}, true
	}
	return Ref{}, false
}

// looksLikePath keeps a saved image, such as tasks/one.tar, from being taken for a stranger's repository.
func looksLikePath(text string) bool {
	return strings.HasPrefix(text, "/") || strings.HasPrefix(text, ".") || slices.Contains([]string{".tar", ".gz", ".tgz"}, path.Ext(text))
}

func parseRegistry(text string) (Ref, error) {
	invalid := fault.New(fault.Invalid, "%q is not an image reference", text).
		Fix("write host, [REGISTRY/]NAME[:TAG][@sha256:DIGEST] with NAME in lower case, oci:DIRECTORY or docker-archive:FILE")
	parsed, err := name.ParseReference(text)
	if err != nil {
		return Ref{}, invalid
	}
	registry, repository := strings.ToLower(parsed.Context().RegistryStr()), parsed.Context().RepositoryStr()
	switch registry {
	case dockerHub, name.DefaultRegistry, "registry-1.docker.io":
		registry = dockerHub
		if !strings.Contains(repository, "/") {
			repository = "library/" + repository
		}
	}
	ref := Ref{Kind: Registry, Repository: registry + "/" + repository}
	if !repositoryGrammar().MatchString(ref.Repository) {
		return Ref{}, invalid
	}
	// A tag beside a digest is never checked against it, so it must not count for anything.
	if _, pinned := parsed.(name.Digest); pinned {
		ref.Digest = parsed.Identifier()
	} else if ref.Tag = parsed.Identifier(); strings.IndexAny(ref.Tag, ".-") == 0 {
		return Ref{}, invalid
	}
	return ref, nil
}

// Local reports whether r names a path on the server, which only its operator may do.
func (r Ref) Local() bool { return r.Kind == Layout || r.Kind == Archive }

// String returns the one normal spelling of r, which Parse reads back as r.
func (r Ref) String() string {
	switch {
	case r.Kind == Host:
		return string(Host)
	case r.Local() && r.Tag == "":
		return string(r.Kind) + ":" + r.Path
	case r.Local():
		return string(r.Kind) + ":" + r.Path + ":" + r.Tag
	case r.Digest != "":
		return r.Repository + "@" + r.Digest
	}
	return r.Repository + ":" + r.Tag
}

// Absolute prepares what a user typed in directory dir for a server that runs
// elsewhere on this machine: the path of a local image becomes absolute, and a
// bare path gains the prefix that fits what is there. Other text is unchanged.
func Absolute(text, dir string) string {
	ref, local := splitLocal(text)
	if !local {
		if !looksLikePath(text) {
			return text
		}
		ref = Ref{Kind: Archive, Path: text}
	}
	if !filepath.IsAbs(ref.Path) {
		ref.Path = filepath.Join(dir, ref.Path)
	}
	if info, err := os.Stat(ref.Path); !local && err == nil && info.IsDir() {
		ref.Kind = Layout
	}
	return ref.String()
}
