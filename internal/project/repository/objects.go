package repository

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
)

// maxPacks is how many packs of history a mirror has before the later ones are made into one.
const maxPacks = 32

type pack struct{ Tip, Name string }

// moveTo follows the repository to a commit.
func (m *Mirror) moveTo(ctx context.Context, head string) (err error) {
	shallow := m.source.shallow()
	if shallow != m.state.Shallow {
		m.state.Shallow, m.state.History = shallow, nil
	} else if head == m.state.Head {
		return nil
	}
	m.state.Head, m.state.Base = head, head
	if m.source.IsPart() && head != "" {
		work, err := m.scratch()
		if err != nil {
			return err
		}
		m.state.Base, err = m.source.partHistory(ctx, work, head)
		return err
	}
	return nil
}

// Sync gives the mirror the objects that its refs and index need, and takes away all others.
func (m *Mirror) Sync(ctx context.Context) error {
	if !m.state.objectsStale {
		return nil
	}
	work, err := m.scratch()
	if err != nil {
		return err
	}
	if err := m.packHistory(ctx, work); err != nil {
		return err
	}
	if err := m.packExtra(ctx, work); err != nil {
		return err
	}
	if err := m.copyLargeFiles(ctx, work); err != nil {
		return err
	}
	files, err := os.ReadDir(m.path(".git/objects/pack"))
	for _, file := range files {
		if !slices.ContainsFunc(append(m.state.History, m.state.Extra), func(p pack) bool { return strings.HasPrefix(file.Name(), "pack-"+p.Name+".") }) {
			err = errors.Join(err, os.Remove(m.path(".git/objects/pack/"+file.Name())))
		}
	}
	return err
}

// packHistory keeps the packs that lie wholly in the history of HEAD, and adds what they lack.
// The others may hold what the user has amended away.
func (m *Mirror) packHistory(ctx context.Context, work git) error {
	base, kept := m.state.Base, m.state.History
	fork := ""
	for len(kept) > 0 && kept[len(kept)-1].Tip != base {
		tip := kept[len(kept)-1].Tip
		fork, _ = work.run(ctx, "merge-base", tip, base) // with no fork, or a commit gone, the pack goes
		if fork == tip {
			break
		}
		kept = kept[:len(kept)-1]
	}
	if len(kept) >= maxPacks {
		kept, fork = kept[:1], ""
	}
	// With a pack that ends at the fork, going back and forth between two branches is cheap.
	for _, tip := range []string{fork, base} {
		last := ""
		if len(kept) > 0 {
			last = kept[len(kept)-1].Tip
		}
		if tip == "" || tip == last {
			continue
		}
		name, err := m.writePack(ctx, work, since(last, tip))
		if err != nil {
			return err
		}
		kept = append(kept, pack{tip, name})
	}
	m.state.History = kept
	return nil
}

func (m *Mirror) packExtra(ctx context.Context, work git) error {
	committed := map[string]bool{}
	if m.state.Base != "" {
		listing, err := work.run(ctx, "ls-tree", "-r", "-z", m.state.Head+":"+m.source.prefix)
		if err != nil && !m.source.IsPart() { // a part may be missing from HEAD
			return err
		}
		for entry := range strings.SplitSeq(listing, "\x00") {
			header, _, _ := strings.Cut(entry, "\t")
			committed[header[strings.LastIndexByte(header, ' ')+1:]] = true
		}
	}
	var wanted []string
	for _, t := range m.Tracked {
		if !committed[t.id] && !t.IsSubmodule() {
			wanted = append(wanted, t.id)
		}
	}
	tip := digest(lines(slices.Concat(wanted, m.state.Tags)))
	if tip == m.state.Extra.Tip {
		return nil
	}
	if len(m.state.Tags) > 0 {
		wanted = append(append(wanted, m.state.Tags...), "^"+m.state.Base)
	}
	var err error
	if m.state.Extra = (pack{Tip: tip}); len(wanted) > 0 {
		m.state.Extra.Name, err = m.writePack(ctx, work, wanted)
	}
	return err
}

// writePack reuses the repository's deltas and looks for no new ones. What a partial clone lacks stays out.
func (m *Mirror) writePack(ctx context.Context, work git, revisions []string) (string, error) {
	return work.feed(ctx, lines(revisions), "pack-objects", "--revs", "--quiet", "--delta-base-offset", "--window=0",
		"--compression=1", "--missing=allow-any", m.path(".git/objects/pack/pack"))
}
