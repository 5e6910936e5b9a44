// Package workspace keeps trees of files on the server, and moves them in and
// out of sandboxes. Copy-in, the setup cache, checkpoints, forks and diffs are
// all a Volume's two operations: restore and capture.
package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
)

// Store holds a Library for each owner. Only one process may have it open.
type Store struct {
	dir     string
	memory  *memory
	uploads *semaphore.Weighted // see largeUploads

	mu        sync.Mutex
	libraries map[string]func() (*Library, error) // by directory name
}

// Open opens the store in dir, which it creates.
func Open(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return &Store{dir: dir, memory: newMemory(), uploads: semaphore.NewWeighted(largeUploads), libraries: map[string]func() (*Library, error){}}, nil
}

// Owner returns an owner's library. Owners share nothing, so none can learn what another has stored.
func (s *Store) Owner(name string) (*Library, error) { return s.library(fileName(name)) }

// fileName turns any text into a name that is safe on disk.
func fileName(text string) string { return tree.Sum([]byte(text)).String()[:32] }

func (s *Store) library(name string) (*Library, error) {
	s.mu.Lock()
	open := s.libraries[name]
	if open == nil {
		open = sync.OnceValues(func() (*Library, error) { return s.openLibrary(filepath.Join(s.dir, name)) })
		s.libraries[name] = open
	}
	s.mu.Unlock()
	lib, err := open()
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.libraries, name)
	}
	return lib, err
}

// Close saves the volumes' indexes and releases the files. Nothing may be in use.
func (s *Store) Close() error {
	s.memory.save()
	s.mu.Lock()
	defer s.mu.Unlock()
	var errs []error
	for _, open := range s.libraries {
		if lib, err := open(); err == nil {
			errs = append(errs, lib.close())
		}
	}
	clear(s.libraries)
	return errors.Join(errs...)
}

// Library is one owner's content and trees. It is safe for concurrent use.
type Library struct {
	dir       string
	memory    *memory
	inTransit *semaphore.Weighted // see reservation
	uploads   *semaphore.Weighted // the store's

	mu       sync.RWMutex
	index    map[tree.Hash]location
	packs    []*pack
	lastPack int
	used     map[string]time.Time // trees that a record may be about to name
	sealed   sync.Map             // the names of volumes; see Volume.Seal

	collections int // how often content has left the index

	collecting sync.Mutex
}

func (s *Store) openLibrary(dir string) (*Library, error) {
	l := &Library{
		dir: dir, memory: s.memory, inTransit: semaphore.NewWeighted(entriesInTransit), uploads: s.uploads,
		index: map[tree.Hash]location{}, used: map[string]time.Time{},
	}
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		name, isPack := strings.CutSuffix(file.Name(), packSuffix)
		number, err := strconv.Atoi(name)
		if !isPack || err != nil {
			continue
		}
		p, blobs, err := openPack(filepath.Join(dir, name))
		if err != nil {
			return nil, errors.Join(err, l.close())
		}
		l.packs, l.lastPack = append(l.packs, p), max(l.lastPack, number)
		for _, b := range blobs {
			l.index[b.hash] = b.location
		}
	}
	return l, nil
}

func (l *Library) close() error {
	var errs []error
	for _, p := range l.packs {
		errs = append(errs, p.file.Close())
	}
	return errors.Join(errs...)
}

func (l *Library) size() (total int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, p := range l.packs {
		total += p.size.Load()
	}
	return total
}

func (l *Library) locate(hash tree.Hash) (location, bool) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	at, ok := l.index[hash]
	return at, ok || hash == tree.EmptyHash
}

// Open returns the content that has a hash.
func (l *Library) Open(hash tree.Hash) (*io.SectionReader, error) {
	at, ok := l.locate(hash)
	switch {
	case !ok:
		return nil, fault.New(fault.NotFound, "the server has no content with the hash %s", hash)
	case at.size == 0:
		return io.NewSectionReader(strings.NewReader(""), 0, 0), nil
	}
	return at.reader(), nil
}

// OpenEntry returns a file's content or a link's target. It is a tree.Opener.
func (l *Library) OpenEntry(e tree.Entry) (io.ReadCloser, error) {
	if e.Kind != tree.File {
		return io.NopCloser(strings.NewReader(e.Target)), nil
	}
	content, err := l.Open(e.Hash)
	return io.NopCloser(content), err
}

func (l *Library) read(hash tree.Hash, limit int64) ([]byte, error) {
	content, err := l.Open(hash)
	if err != nil {
		return nil, err
	}
	data := make([]byte, min(content.Size(), limit))
	_, err = io.ReadFull(content, data)
	return data, err
}
