package hosted

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/airlock-run/airlock/internal/durable"
	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/provider"
)

// record is a volume. It is kept here because a machine's labels cannot change on
// every service, and because one write must decide which of two machines holds the files.
type record struct {
	Volume string          `json:"volume"`
	Labels provider.Labels `json:"labels"`

	Machine  string `json:"machine,omitempty"` // empty until the first sandbox
	Workdir  string `json:"workdir,omitempty"`
	Protocol int    `json:"protocol,omitempty"` // of the guest on the machine's disk

	Sandbox       string          `json:"sandbox,omitempty"`
	SandboxLabels provider.Labels `json:"sandbox_labels,omitzero"`
}

const recordSuffix = ".json"

// ledger holds the records, one file for each.
type ledger struct {
	dir string

	mu      sync.Mutex
	records map[string]record
	busy    map[string]chan struct{} // volumes that are held; closed on release
}

func openLedger(dir string) (*ledger, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	l := &ledger{dir: dir, records: map[string]record{}, busy: map[string]chan struct{}{}}
	files, err := os.ReadDir(dir)
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), recordSuffix) {
			continue
		}
		var r record
		path := filepath.Join(dir, file.Name())
		content, err := os.ReadFile(path)
		if err == nil {
			err = json.Unmarshal(content, &r)
		}
		if err != nil {
			return nil, fault.New(fault.Internal, "read %s: %w", path, err).Fix("restore the file, which says where a workspace is")
		}
		l.records[r.Volume] = r
	}
	return l, err
}

// hold waits until nobody else is changing a volume, and returns its record, which is zero if there is none.
func (l *ledger) hold(ctx context.Context, volume string) (_ record, release func(), _ error) {
	for ctx.Err() == nil {
		l.mu.Lock()
		done, taken := l.busy[volume]
		if !taken {
			defer l.mu.Unlock()
			done = make(chan struct{})
			l.busy[volume] = done
			return l.records[volume], func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.busy, volume)
				close(done)
			}, nil
		}
		l.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	return record{}, nil, context.Cause(ctx)
}

// holdSandbox is hold for the volume of a sandbox.
func (l *ledger) holdSandbox(ctx context.Context, name string) (_ record, release func(), _ error) {
	if found, ok := l.ofSandbox(name); ok {
		r, release, err := l.hold(ctx, found.Volume)
		if err != nil || r.Sandbox == name {
			return r, release, err
		}
		release()
	}
	return record{}, nil, noSandbox(name)
}

func noSandbox(name string) error { return fault.New(fault.NotFound, "there is no sandbox %s", name) }

func (l *ledger) ofSandbox(name string) (record, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.records {
		if r.Sandbox == name && name != "" {
			return r, true
		}
	}
	return record{}, false
}

// put and forget need the volume to be held.
func (l *ledger) put(r record) error {
	encoded, _ := json.Marshal(r) // a record always encodes
	if err := durable.Replace(filepath.Join(l.dir, r.Volume+recordSuffix), encoded); err != nil {
		return fmt.Errorf("record volume %s: %w", r.Volume, err)
	}
	_ = durable.Sync(l.dir) // the file is in place, so the caller must not undo it
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records[r.Volume] = r
	return nil
}

func (l *ledger) forget(volume string) error {
	if err := os.Remove(filepath.Join(l.dir, volume+recordSuffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.records, volume)
	return nil
}
