package session

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/airlock-run/airlock/internal/plan"
	"github.com/airlock-run/airlock/internal/tree"
	"github.com/airlock-run/airlock/internal/workspace"
)

// setupKey covers all that a setup depends on, in parts, so that a miss can say
// which one differs. But for the owner, each is a hash.
type setupKey struct {
	Owner    string `json:"owner"`
	Image    string `json:"image"`
	Commands string `json:"commands"`
	Env      string `json:"env"`
	Network  string `json:"network"`
	Secrets  string `json:"secrets"` // their names
	Mounts   string `json:"mounts"`
	Files    string `json:"files"`
}

func hashOf(values ...any) string {
	encoded, _ := json.Marshal(values) // parts of a plan, which is stored as JSON
	return tree.Sum(encoded).String()
}

func (k setupKey) id() string { return hashOf(k) }

// differences names the parts, other than the files, in which two keys differ.
func (k setupKey) differences(other setupKey) (parts []string) {
	for _, part := range [][3]string{
		{"the commands", k.Commands, other.Commands},
		{"the image", k.Image, other.Image},
		{"the environment", k.Env, other.Env},
		{"the network policy", k.Network, other.Network},
		{"the names of the secrets", k.Secrets, other.Secrets},
		{"a mount or a toolchain", k.Mounts, other.Mounts},
	} {
		if part[1] != part[2] {
			parts = append(parts, part[0])
		}
	}
	return parts
}

func (s *Session) setupKey(ctx context.Context, given tree.Manifest) setupKey {
	_, rec := s.view()
	p, setup := &rec.Plan, &rec.Plan.Setup
	files := hashOf(p.Repo, rec.Files.Commit) // no two clones have the same bytes in .git
	if p.Repo == "" || len(setup.Inputs) > 0 {
		files = given.Digest().String()
	}
	return setupKey{
		Owner:    s.owner,
		Image:    hashOf(p.Provider, rec.Image, p.Workdir),
		Commands: hashOf(setup.Commands, setup.Root),
		Env:      hashOf(setup.Env, setup.Path),
		Network:  hashOf(setup.Public, setup.Allow, p.Deny, p.Hosts),
		Secrets:  hashOf(p.Profile, setup.SecretNames, setup.SecretPaths, p.Credentials),
		Mounts:   hashOf(mountStates(ctx, p)),
		Files:    files,
	}
}

// mountStates describes the host paths that setup sees. A toolchain is known by
// the directories that it puts on PATH, and anything else by the times of all its files.
func mountStates(ctx context.Context, p *plan.Plan) (states []string) {
	for _, mount := range p.Mounts {
		looked := slices.DeleteFunc(slices.Clone(p.Setup.Path), func(dir string) bool { return dir != mount && !tree.Inside(dir, mount) })
		if len(looked) == 0 {
			files, _, _ := tree.Scan(ctx, mount, tree.ScanOptions{ListOnly: true}) // it may be one file
			states = append(states, tree.Sum(files.Encode(tree.Times|tree.Stamps)).String())
		}
		for _, path := range append(looked, mount) {
			if info, err := os.Stat(path); err == nil {
				states = append(states, fmt.Sprint(path, info.Size(), info.ModTime().UnixNano()))
			}
		}
	}
	return states
}

// explainMiss compares a key with the nearest cached setup of the same project.
func (s *Session) explainMiss(lib *workspace.Library, key setupKey, given tree.Manifest) string {
	_, rec := s.view()
	if rec.Plan.Setup.NoCache {
		return "--no-cache was given"
	}
	var candidates []cachedSetup
	s.m.reuse.mu.Lock()
	for _, setup := range s.m.reuse.setups {
		if setup.Key == key || setup.Key.Owner == key.Owner && setup.Project == rec.Plan.Project {
			candidates = append(candidates, setup)
		}
	}
	s.m.reuse.mu.Unlock()
	if len(candidates) == 0 {
		return "none is cached for this project"
	}
	if slices.ContainsFunc(candidates, func(setup cachedSetup) bool { return setup.Key == key }) {
		return "the cached one has expired"
	}
	nearest := slices.MinFunc(candidates, func(a, b cachedSetup) int {
		return cmp.Or(len(key.differences(a.Key))-len(key.differences(b.Key)), b.Used.Compare(a.Used))
	})
	parts, advice := key.differences(nearest.Key), ""
	if nearest.Key.Files != key.Files {
		before, _ := lib.Manifest(nearest.Given)
		if parts = append(parts, changedFiles(before, given)...); len(rec.Plan.Setup.Inputs) == 0 {
			advice = " (--setup-input limits what counts)"
		}
	}
	return listSome(parts) + " changed" + advice
}

func changedFiles(before, after tree.Manifest) (paths []string) {
	for _, change := range tree.Diff(before, after) {
		if !tree.Inside(change.Path, ".git") {
			paths = append(paths, change.Path)
		}
	}
	if paths == nil {
		return []string{"git's history or index"}
	}
	return paths
}

// listSome names the first few of many things.
func listSome(things []string) string {
	const named = 5
	list := strings.Join(things[:min(len(things), named)], ", ")
	if len(things) > named {
		list += fmt.Sprintf(" and %d more", len(things)-named)
	}
	return list
}
