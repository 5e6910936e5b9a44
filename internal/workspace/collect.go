package workspace

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
)

const (
	keepUploads = 7 * 24 * time.Hour
	wasteShare  = 4 // a pack is rewritten once one part in so many is unused
)

// Collect frees the content that no tree needs, and returns how many bytes that
// was. roots has, by owner, the trees that records name. Whatever was stored or
// used within grace stays too, so grace must outlast the writing of a record.
func (s *Store) Collect(ctx context.Context, roots map[string][]string, grace time.Duration) (freed int64, err error) {
	byDir := map[string][]string{}
	for owner, ids := range roots {
		byDir[fileName(owner)] = ids
	}
	dirs, err := os.ReadDir(s.dir)
	errs := []error{err}
	for _, dir := range dirs {
		lib, err := s.library(dir.Name())
		if err == nil {
			var n int64
			n, err = lib.collect(ctx, byDir[dir.Name()], time.Now().Add(-grace))
			freed += n
		}
		errs = append(errs, err)
	}
	return freed, errors.Join(errs...)
}

func (l *Library) collect(ctx context.Context, roots []string, since time.Time) (freed int64, err error) {
	l.collecting.Lock()
	defer l.collecting.Unlock()
	live := marks{lib: l, walked: map[tree.Hash]bool{}, needed: map[tree.Hash]bool{}}
	var wasteful map[*pack][]blob
	// Trees come into use while others are marked, so the last look is under the lock.
	for roots = slices.Concat(roots, l.latestUploads()); ; {
		for _, id := range roots {
			if err := errors.Join(ctx.Err(), live.markTree(id)); err != nil {
				return 0, err
			}
		}
		l.mu.Lock()
		if roots = l.unmarked(&live, since); len(roots) == 0 {
			wasteful = l.condemn(live.needed, since)
			l.mu.Unlock()
			break
		}
		l.mu.Unlock()
	}
	var errs []error
	for p, survivors := range wasteful {
		n, err := l.rewrite(p, survivors)
		freed, errs = freed+n, append(errs, err)
	}
	return freed, errors.Join(errs...)
}

func (l *Library) latestUploads() (ids []string) {
	files, _ := os.ReadDir(filepath.Join(l.dir, uploadsDir))
	for _, file := range files {
		path := filepath.Join(l.dir, uploadsDir, file.Name())
		if info, err := file.Info(); err == nil && time.Since(info.ModTime()) > keepUploads {
			_ = os.Remove(path)
		} else if id, err := os.ReadFile(path); err == nil {
			ids = append(ids, string(id))
		}
	}
	return ids
}

type marks struct {
	lib    *Library
	walked map[tree.Hash]bool // apart from needed: a file's content may equal a part
	needed map[tree.Hash]bool
}

// markTree passes over what is gone or is no tree, but stops at a disk that fails.
func (m *marks) markTree(id string) error {
	hash, invalid := tree.ParseHash(id)
	if invalid != nil || m.walked[hash] {
		return nil
	}
	m.walked[hash], m.needed[hash] = true, true
	parts, err := m.lib.parts(hash)
	var files tree.Manifest
	for i := 0; i < len(parts) && !fault.Is(err, fault.Internal); i++ {
		if !m.walked[parts[i]] {
			m.walked[parts[i]], m.needed[parts[i]] = true, true
			files, err = m.lib.appendPart(files[:0], parts[i])
			for j := range files {
				m.needed[files[j].Hash] = true
			}
		}
	}
	if fault.Is(err, fault.Internal) {
		return err
	}
	return nil
}

func (l *Library) unmarked(live *marks, since time.Time) (ids []string) {
	for id, at := range l.used {
		if hash, _ := tree.ParseHash(id); at.Before(since) {
			delete(l.used, id)
		} else if !live.walked[hash] {
			ids = append(ids, id)
		}
	}
	return ids
}

// condemn takes the packs that are worth rewriting, drops their unused blobs
// from the index, and returns the others.
func (l *Library) condemn(needed map[tree.Hash]bool, since time.Time) map[*pack][]blob {
	inUse := map[*pack]int64{}
	for hash, at := range l.index {
		if needed[hash] {
			inUse[at.pack] += sizeLength + at.size
		}
	}
	wasteful := map[*pack][]blob{}
	for _, p := range l.packs {
		worthIt := p.size.Load()-int64(len(packMagic))-inUse[p] > p.size.Load()/wasteShare
		p.resting = worthIt && p.opened.Before(since)
		if worthIt && !p.taken && p.written.Before(since) {
			p.taken, wasteful[p] = true, nil
		}
	}
	if len(wasteful) == 0 {
		return nil
	}
	l.collections++
	for hash, at := range l.index {
		survivors, condemned := wasteful[at.pack]
		if condemned && needed[hash] {
			wasteful[at.pack] = append(survivors, blob{hash, at})
		} else if condemned {
			delete(l.index, hash)
		}
	}
	l.memory.dropTrees(l.treeKey(""))
	return wasteful
}

// rewrite moves the survivors of a condemned pack to another, and removes it.
// After a failure the pack stays taken, and readable, until the server restarts.
func (l *Library) rewrite(p *pack, survivors []blob) (freed int64, err error) {
	slices.SortFunc(survivors, func(a, b blob) int { return int(a.offset - b.offset) })
	b := l.newBatch(math.MaxInt64)
	b.rewrite = true
	defer b.close()
	for _, survivor := range survivors {
		hash, _, err := b.Put(survivor.reader())
		if err != nil {
			return 0, err
		}
		if hash != survivor.hash {
			return 0, fault.New(fault.Internal, "%s is damaged at byte %d", p.file.Name(), survivor.offset).Fix("check the disk")
		}
	}
	if err := b.commit(); err != nil {
		return 0, err
	}
	l.mu.Lock()
	l.packs = slices.DeleteFunc(l.packs, func(other *pack) bool { return other == p })
	l.mu.Unlock()
	return p.size.Load() - b.read, p.remove()
}
