package files

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/wire"
)

const (
	maxWatches = 64
	maxUnread  = 1 << 14 // changes in one watch

	watchMask = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_EXCL_UNLINK
)

var errOverflow = fault.New(fault.Exhausted, "the directory changed faster than its watch was read").Fix("watch it again, and read more often")

// watches holds a guest's watches. Each waits in the runtime's poller, and so holds no thread.
type watches struct {
	mu   sync.Mutex
	byID map[string]*watch
}

type watch struct {
	wire.Watching // with an absolute Path
	as            func(func() error) error
	inotify       *os.File
	dirs          map[int32]string // by watch descriptor; relative to Path
	draft         struct {         // the latest one that was put in place
		cookie   uint32
		replaced bool
	}

	mu      sync.Mutex
	unread  []wire.Change
	err     error
	changed chan struct{} // closed and replaced when either changes
}

func (s Service) watch(ctx context.Context, request wire.Watching, accept func(string) *wire.Stream) error {
	w := &watch{Watching: request, as: s.as, dirs: map[int32]string{}, changed: make(chan struct{})}
	w.Path = s.absolute(request.Path)
	id := fmt.Sprintf("%016x", rand.Uint64())
	err := s.at("watch", request.Path, followLast, func(p place) error {
		fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
		if err != nil {
			return err
		}
		w.inotify = os.NewFile(uintptr(fd), "inotify")
		if err = w.arm("", p, false); err == nil {
			err = s.watches.add(id, w)
		}
		if err != nil {
			_ = w.inotify.Close()
		}
		return err
	})
	if err != nil {
		return err
	}
	go w.follow()
	if accept(id); !request.Keep {
		<-ctx.Done()
		_, _ = s.watches.close(ctx, id)
	}
	return nil
}

func (all *watches) add(id string, w *watch) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byID) == maxWatches {
		return fault.New(fault.Exhausted, "the sandbox has reached the limit of %d watches", maxWatches).Fix("stop some")
	}
	all.byID[id] = w
	return nil
}

func (all *watches) find(id string, remove bool) (*watch, error) {
	all.mu.Lock()
	defer all.mu.Unlock()
	w, ok := all.byID[id]
	if !ok {
		return nil, fault.New(fault.NotFound, "there is no watch %.40q", id)
	}
	if remove {
		delete(all.byID, id)
	}
	return w, nil
}

func (all *watches) close(_ context.Context, id string) (wire.None, error) {
	w, err := all.find(id, true)
	if err != nil {
		return wire.None{}, err
	}
	return wire.None{}, w.as(w.inotify.Close)
}

func (all *watches) read(ctx context.Context, poll wire.WatchPoll) (wire.List[wire.Change], error) {
	w, err := all.find(poll.ID, false)
	for err == nil {
		w.mu.Lock()
		changes, changed := w.unread, w.changed
		w.unread, err = nil, w.err
		w.mu.Unlock()
		if len(changes) > 0 || err == nil && !poll.Wait {
			return changes, nil
		}
		if err == nil {
			select {
			case <-changed:
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
	}
	return nil, err
}

// arm watches a directory and, if the watch is recursive, those below it. In a
// new one, it reports what was made there before the watch was in place.
func (w *watch) arm(name string, p place, isNew bool) error {
	if err := w.armOne(name, p); err != nil || !w.Recursive {
		return err
	}
	return descend(name, p, maxDepth, func(name string, p place) error {
		if isNew && !isDraft(p.name) {
			w.report(wire.Created, name)
		}
		return unlessGone(w.armOne(name, p))
	})
}

func (w *watch) armOne(name string, p place) error {
	dir, err := p.open(unix.O_PATH | unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	raw, _ := w.inotify.SyscallConn() // fails only for a nil file
	closed := raw.Control(func(fd uintptr) {
		var descriptor int
		if descriptor, err = unix.InotifyAddWatch(int(fd), descriptorPath(dir), watchMask); err == nil {
			w.dirs[int32(descriptor)] = name
		}
	})
	return errors.Join(closed, err)
}

// follow gathers changes until the watch is closed or fails.
func (w *watch) follow() {
	buf := make([]byte, 8<<10)
	for {
		n, err := w.inotify.Read(buf)
		if err == nil {
			err = w.as(func() error { return w.decode(buf[:n]) })
		}
		w.mu.Lock()
		if len(w.unread) > maxUnread {
			err = errOverflow
		}
		w.err = explain("watch", w.Path, err)
		close(w.changed)
		w.changed = make(chan struct{})
		w.mu.Unlock()
		if err != nil {
			return
		}
	}
}

func (w *watch) decode(events []byte) error {
	for len(events) >= unix.SizeofInotifyEvent {
		field := func(i int) uint32 { return binary.NativeEndian.Uint32(events[4*i:]) }
		descriptor, mask, cookie, end := int32(field(0)), field(1), field(2), unix.SizeofInotifyEvent+field(3)
		if err := w.handle(descriptor, mask, cookie, strings.TrimRight(string(events[unix.SizeofInotifyEvent:end]), "\x00")); err != nil {
			return err
		}
		events = events[end:]
	}
	return nil
}

func (w *watch) handle(descriptor int32, mask, cookie uint32, base string) error {
	dir, known := w.dirs[descriptor]
	name := path.Join(dir, base)
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return errOverflow
	case mask&unix.IN_IGNORED != 0:
		delete(w.dirs, descriptor)
	case mask&unix.IN_DELETE_SELF != 0 && known && dir == "":
		w.report(wire.Removed, ".")
	case !known || base == "": // its parent's watch tells of it
	case isDraft(base):
		if mask&unix.IN_MOVED_FROM != 0 {
			w.draft.cookie, w.draft.replaced = cookie, strings.HasSuffix(base, replacingSuffix)
		}
	case mask&unix.IN_MOVED_TO != 0 && cookie == w.draft.cookie: // to a watcher, an upload is a write
		if !w.draft.replaced {
			w.report(wire.Created, name)
		}
		w.report(wire.Written, name)
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		if w.report(wire.Created, name); w.Recursive && mask&unix.IN_ISDIR != 0 {
			return unlessGone(within(w.Path+"/"+name, 0, func(p place) error { return w.arm(name, p, mask&unix.IN_CREATE != 0) }))
		}
	case mask&unix.IN_MOVED_FROM != 0:
		if w.report(wire.Renamed, name); mask&unix.IN_ISDIR != 0 {
			maps.DeleteFunc(w.dirs, func(_ int32, below string) bool { return strings.HasPrefix(below+"/", name+"/") })
		}
	case mask&unix.IN_MODIFY != 0:
		w.report(wire.Written, name)
	case mask&unix.IN_ATTRIB != 0:
		w.report(wire.Chmoded, name)
	case mask&unix.IN_DELETE != 0:
		w.report(wire.Removed, name)
	}
	return nil
}

func (w *watch) report(kind wire.ChangeKind, name string) {
	change := wire.Change{Kind: kind, Name: name}
	if full := w.Path + "/" + name; w.Entries && kind != wire.Removed && kind != wire.Renamed {
		_ = within(full, 0, func(p place) error { // it may be gone already
			entry, err := newDescriber().entry(full, p)
			if err == nil {
				change.Entry = &entry
			}
			return err
		})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.unread) <= maxUnread {
		w.unread = append(w.unread, change)
	}
}
