package workspace

import (
	"bytes"

	"github.com/airlock-run/airlock/internal/tree"
)

// Keep stores content as a tree of one file, so that it lasts while a record names the id.
func (l *Library) Keep(content []byte) (id string, err error) {
	b := l.newBatch(int64(len(content)))
	defer b.close()
	hash, size, err := b.Put(bytes.NewReader(content))
	if err != nil {
		return "", err
	}
	return b.saveWhole(tree.Manifest{{Path: "content", Kind: tree.File, Mode: 0o644, Size: size, Hash: hash}})
}

// Kept returns what Keep stored.
func (l *Library) Kept(id string) ([]byte, error) {
	files, err := l.Manifest(id)
	if err != nil {
		return nil, err
	}
	if len(files) != 1 {
		return nil, errNoTree(id)
	}
	return l.read(files[0].Hash, files[0].Size)
}
