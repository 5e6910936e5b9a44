package workspace

import (
	"bytes"
	"io"

	"github.com/airlock-run/airlock/internal/tree"
)

// Keep stores content as a tree of one file, so that it lasts while a record names the id.
func (l *Library) Keep(content []byte) (id string, err error) {
	return l.keep(bytes.NewReader(content), int64(len(content)))
}

func (l *Library) keep(content io.Reader, limit int64) (id string, err error) {
	b := l.newBatch(limit)
	defer b.close()
	hash, size, err := b.Put(content)
	if err != nil {
		return "", err
	}
	return b.saveWhole(tree.Manifest{{Path: "content", Kind: tree.File, Mode: 0o644, Size: size, Hash: hash}})
}

// Kept returns what Keep stored.
func (l *Library) Kept(id string) ([]byte, error) {
	file, err := l.keptFile(id)
	if err != nil {
		return nil, err
	}
	return l.read(file.Hash, file.Size)
}

func (l *Library) keptFile(id string) (tree.Entry, error) {
	files, err := l.Manifest(id)
	if err != nil {
		return tree.Entry{}, err
	}
	if len(files) != 1 {
		return tree.Entry{}, errNoTree(id)
	}
	return files[0], nil
}
