package workspace

import (
	"bytes"
	"context"
	"crypto/sha256"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/airlock-run/airlock/api"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
)

// A tree is stored as parts, cut after paths that their own checksum picks, so
// that an edit makes one new part. Its id is the hash of the list of its parts.
const (
	treeMagic   = "airlock tree 1\n"
	partEntries = 256             // on average
	longestPart = 4 * partEntries // so that no choice of names hides a tree's size from roughEntries
	maxPart     = 512 << 20
	uploadsDir  = "uploads"
)

// Snapshot names the trees of a volume. The empty id is the empty tree.
type Snapshot struct {
	Workspace string `json:"workspace,omitempty"`
	Home      string `json:"home,omitempty"`
}

func errNoTree(id string) error {
	return fault.New(fault.NotFound, "the server has no tree %.64q", id).Fix("upload it again")
}

// Manifest returns the files of a tree, which is then safe from Collect for a while.
func (l *Library) Manifest(id string) (tree.Manifest, error) {
	if id == "" {
		return nil, nil
	}
	hash, err := tree.ParseHash(id)
	if err != nil {
		return nil, errNoTree(id)
	}
	l.mu.Lock()
	_, stored := l.index[hash]
	if stored {
		l.used[id] = time.Now()
	}
	l.mu.Unlock()
	if !stored {
		return nil, errNoTree(id)
	}
	if files, ok := l.memory.get(l.treeKey(id)); ok {
		return files, nil
	}
	parts, err := l.parts(hash)
	if err != nil {
		return nil, err
	}
	files := make(tree.Manifest, 0, min(len(parts)*partEntries, rememberedEntries))
	for _, part := range parts {
		if files, err = l.appendPart(files, part); err != nil || len(files) > tree.MaxEntries {
			return nil, errNoTree(id)
		}
	}
	if err := files.Validate(); err != nil {
		return nil, err
	}
	// Collect may have taken the content of a tree that nothing named, and left its list.
	if missing, err := l.newBatch(0).lacks(files); err != nil || len(missing) > 0 {
		return nil, errNoTree(id)
	}
	l.memory.put(remembered{path: l.treeKey(id), files: files})
	return files, nil
}

func (l *Library) treeKey(id string) string { return l.dir + ":" + id }

func (l *Library) parts(id tree.Hash) ([]tree.Hash, error) {
	data, err := l.read(id, int64(len(treeMagic))+tree.MaxEntries*sha256.Size)
	if err != nil {
		return nil, err
	}
	data, ok := bytes.CutPrefix(data, []byte(treeMagic))
	if !ok || len(data)%sha256.Size != 0 {
		return nil, errNoTree(id.String())
	}
	var parts []tree.Hash
	for part := range slices.Chunk(data, sha256.Size) {
		parts = append(parts, tree.Hash(part))
	}
	return parts, nil
}

func (l *Library) appendPart(files tree.Manifest, part tree.Hash) (tree.Manifest, error) {
	data, err := l.read(part, maxPart)
	if err != nil {
		return nil, err
	}
	return tree.AppendDecoded(files, data)
}

// Save stores a manifest whose content the library has, and returns its id.
func (l *Library) Save(files tree.Manifest) (string, error) {
	b := l.newBatch(tree.MaxBytes)
	defer b.close()
	return b.saveWhole(files)
}

// Overlay returns the tree id with top laid over it.
func (l *Library) Overlay(id string, top tree.Manifest) (string, error) {
	if len(top) == 0 {
		return id, nil
	}
	files, err := l.Manifest(id)
	if err != nil {
		return "", err
	}
	files = files.Overlay(top)
	if err := files.Validate(); err != nil {
		return "", err
	}
	return l.Save(files)
}

func (b *batch) saveWhole(files tree.Manifest) (string, error) {
	id, missing, err := b.save(files)
	if len(missing) > 0 {
		return "", fault.New(fault.Unavailable, "unused content was collected just as it was needed").Fix("try again")
	}
	return id, err
}

// save commits the batch with files as a tree, unless it returns content that is missing.
func (b *batch) save(files tree.Manifest) (id string, missing []tree.Hash, err error) {
	if missing, err = b.lacks(files); err != nil || len(files) == 0 {
		return "", nil, err
	}
	if len(missing) > 0 {
		return "", missing, b.commit()
	}
	b.limit += 2 * maxPart
	list, blobs := []byte(treeMagic), tree.Manifest{}
	add := func(data []byte) (hash tree.Hash, err error) {
		hash = tree.Sum(data)
		if _, stored := b.lib.locate(hash); !stored {
			_, _, err = b.Put(bytes.NewReader(data))
		}
		blobs = append(blobs, tree.Entry{Kind: tree.File, Hash: hash, Size: int64(len(data))})
		return hash, err
	}
	var path []byte
	for start, i := 0, 0; i < len(files); i++ {
		if path = append(path[:0], files[i].Path...); i == len(files)-1 || i+1-start == longestPart || crc32.ChecksumIEEE(path)%partEntries == 0 {
			part, err := add(files[start : i+1].Encode(tree.Hashes | tree.Times))
			if err != nil {
				return "", nil, err
			}
			list, start = append(list, part[:]...), i+1
		}
	}
	hash, err := add(list)
	if err == nil {
		err = b.commit()
	}
	if err != nil {
		return "", nil, err
	}
	id = hash.String()
	b.lib.mu.Lock()
	b.lib.used[id] = time.Now()
	collected := b.lib.collections != b.collections
	b.lib.mu.Unlock()
	if collected {
		if missing, err = b.lacks(slices.Concat(files, blobs)); err != nil || len(missing) > 0 {
			return "", missing, err
		}
	}
	b.lib.memory.put(remembered{path: b.lib.treeKey(id), files: withoutStamps(files)})
	return id, nil, nil
}

func withoutStamps(files tree.Manifest) tree.Manifest {
	if !slices.ContainsFunc(files, func(e tree.Entry) bool { return e.Stamp != tree.Stamp{} }) {
		return files
	}
	files = slices.Clone(files)
	for i := range files {
		files[i].Stamp = tree.Stamp{}
	}
	return files
}

// lacks lists the content of files that neither the batch nor the library has.
func (b *batch) lacks(files tree.Manifest) (missing []tree.Hash, err error) {
	b.lib.mu.RLock()
	defer b.lib.mu.RUnlock()
	b.collections = b.lib.collections
	for i := range files {
		e := &files[i]
		if e.Kind != tree.File {
			continue
		}
		at, ok := b.lib.index[e.Hash]
		if !ok {
			at.size, ok = b.sizes[e.Hash]
		}
		if !ok && e.Hash != tree.EmptyHash {
			missing = append(missing, e.Hash)
		} else if at.size != e.Size {
			return nil, fault.New(fault.Invalid, "%q has %d bytes, not %d", e.Path, at.size, e.Size)
		}
	}
	return missing, nil
}

// Receive reads an upload, which is a delta against the tree base. The latest
// tree of each project outlives its sessions, as the base of the next upload.
// The upload may not take the library past capacity.
func (l *Library) Receive(ctx context.Context, upload io.Reader, base, project string, capacity int64) (api.TreeReceipt, error) {
	room := max(capacity-l.size(), 0)
	b := l.newBatch(min(room, tree.MaxBytes))
	defer b.close()
	list := &spool{dir: l.dir}
	defer list.close()
	err := tree.ReceiveUpload(upload, func(content io.Reader) error {
		_, _, err := b.Put(content)
		return err
	}, list)
	if b.read > room {
		err = fault.New(fault.Exhausted, "with this upload your files on the server would pass %s", api.Size(capacity)).
			Fix("remove sessions and run `airlock gc`, leave large files out in .airlockignore, or raise retention.disk_cap")
	}
	if err != nil {
		return api.TreeReceipt{}, err
	}

	// Only now that the client has sent everything may others wait for this upload.
	reserved := l.newReservation(ctx)
	defer reserved.release()
	delta, err := tree.ReadUploaded(list.reader(), func(entries int) error { return reserved.forUpload(max(entries, l.roughEntries(base))) })
	if err != nil {
		return api.TreeReceipt{}, err
	}
	files, err := l.Manifest(base)
	if err == nil {
		files, err = files.Apply(delta)
	}
	if err != nil {
		return api.TreeReceipt{}, err
	}
	id, missing, err := b.save(files)
	receipt := api.TreeReceipt{Tree: id}
	for _, hash := range missing {
		receipt.Missing = append(receipt.Missing, hash.String())
	}
	if dir := filepath.Join(l.dir, uploadsDir); id != "" && os.MkdirAll(dir, 0o700) == nil {
		// Not truncated, which would make ext4 flush it. To lose it costs only a longer upload.
		if latest, err := os.OpenFile(filepath.Join(dir, fileName(project)), os.O_WRONLY|os.O_CREATE, 0o600); err == nil {
			_, _ = latest.WriteString(id)
			_ = latest.Close()
		}
	}
	return receipt, err
}
