package tree

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Small files are handed to writers in batches, so that they seldom share a directory's lock.
const (
	batchBytes = 512 << 10
	batchFiles = 128
)

// fill writes the missing files. Its goroutines take turns to read a batch, and write at once.
func (r *restorer) fill(fetch Fetch) error {
	var missing []int
	for i := range r.files {
		if r.todo[i] && r.files[i].Kind == File && r.leader(i) == nil {
			missing = append(missing, i)
		}
	}
	content, err := fetch(missing)
	if err != nil || len(missing) == 0 {
		return err
	}
	source := &source{content: content, missing: missing}
	var writers sync.WaitGroup
	for range min(cap(r.slots), len(missing)) {
		writers.Go(func() {
			if err := r.writeBatches(source); err != nil {
				r.stop(err)
			}
		})
	}
	writers.Wait()
	return context.Cause(r.ctx)
}

type source struct {
	sync.Mutex
	content io.Reader
	missing []int
}

func (r *restorer) writeBatches(s *source) error {
	cursor, err := NewReader(r.root, false)
	if err != nil {
		return err
	}
	defer cursor.Close()
	var buf []byte
	for r.ctx.Err() == nil {
		s.Lock()
		count, size := 0, int64(0)
		for ; count < min(len(s.missing), batchFiles) && size+r.files[s.missing[count]].Size <= batchBytes; count++ {
			size += r.files[s.missing[count]].Size
		}
		if count == 0 && len(s.missing) > 0 { // too big to hold
			r.write(cursor, &r.files[s.missing[0]], s.content)
			s.missing = s.missing[1:]
			s.Unlock()
			continue
		}
		batch := s.missing[:count]
		s.missing = s.missing[count:]
		buf = slices.Grow(buf[:0], int(size))[:size]
		_, err := io.ReadFull(s.content, buf)
		s.Unlock()
		if err != nil || count == 0 {
			return err
		}
		held := bytes.NewBuffer(buf)
		for _, i := range batch {
			r.write(cursor, &r.files[i], held)
		}
	}
	return nil
}

func (r *restorer) write(cursor *Reader, e *Entry, content io.Reader) {
	d, name, err := cursor.seek(e.Path)
	if !r.check(e.Path, err) {
		return
	}
	fd, err := unix.Openat(int(d), name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, e.Mode)
	if !r.check(e.Path, err) {
		return
	}
	f := file(fd)
	if held, ok := content.(*bytes.Buffer); ok {
		_, err = f.Write(held.Next(int(e.Size)))
	} else {
		err = writeSparsely(f, func(w io.Writer) error { return copyExactly(w, content, e.Size) })
	}
	_ = r.check(e.Path, err) && r.check(e.Path, r.owner.claim(d, name)) && r.check(e.Path, r.finishFile(d, name, f, e))
	r.check(e.Path, f.Close())
}

func (f file) Write(p []byte) (written int, err error) {
	for written < len(p) {
		n, err := retry(func() (int, error) { return unix.Write(int(f), p[written:]) })
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

func (f file) Seek(offset int64, whence int) (int64, error) { return unix.Seek(int(f), offset, whence) }

// finishFile sets a file's time and mode, and notes its stamp.
func (r *restorer) finishFile(d dir, name string, f file, e *Entry) error {
	if err := d.setTime(name, e.ModTime); err != nil {
		return err
	}
	s, err := f.stat()
	if err == nil && s.mode != e.Mode { // the umask
		if err = unix.Fchmod(int(f), e.Mode); err == nil {
			s, err = f.stat()
		}
	}
	e.Stamp, e.ModTime = s.stamp, s.modTime
	return err
}

func (d dir) setTime(name string, nanoseconds int64) error {
	if nanoseconds == 0 {
		return nil
	}
	return unix.UtimesNanoAt(int(d), name, []unix.Timespec{{Nsec: unix.UTIME_NOW}, unix.NsecToTimespec(nanoseconds)}, unix.AT_SYMLINK_NOFOLLOW)
}

// leader returns the file that files[i] is a second name of, or nil.
func (r *restorer) leader(i int) *Entry {
	if r.files[i].Link == "" {
		return nil
	}
	return r.files[:i].leaderOf(&r.files[i])
}

// link makes the hard links. Each one changes the stamp of all the file's names.
func (r *restorer) link() error {
	var linked []int
	for i := range r.files {
		if r.leader(i) != nil {
			linked = append(linked, i)
		}
	}
	if linked == nil {
		return nil
	}
	from, err := NewReader(r.root, false)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := NewReader(r.root, false)
	if err != nil {
		return err
	}
	defer to.Close()
	for _, i := range linked {
		r.check(r.files[i].Path, r.linkOne(from, to, i))
	}
	for _, i := range linked {
		leader := r.leader(i)
		r.files[i].Stamp, r.files[i].ModTime = leader.Stamp, leader.ModTime
	}
	return context.Cause(r.ctx)
}

func (r *restorer) linkOne(from, to *Reader, i int) error {
	e, leader := &r.files[i], r.leader(i)
	if !r.todo[i] && e.Stamp.Inode == leader.Stamp.Inode {
		return nil
	}
	source, sourceName, err := from.seek(leader.Path)
	if err != nil {
		return err
	}
	d, name, err := to.seek(e.Path)
	if err != nil {
		return err
	}
	if !r.todo[i] {
		parent, _ := Split(e.Path)
		if at, ok := r.files.Index(parent); ok {
			r.todo[at] = true
		}
		if err := unix.Unlinkat(int(d), name, 0); err != nil {
			return err
		}
	}
	if err := unix.Linkat(int(source), sourceName, int(d), name, 0); err != nil {
		return err
	}
	s, err := d.stat(name)
	leader.Stamp = s.stamp
	return err
}

// closeDirs gives directories their modes and times, the deepest first.
func (r *restorer) closeDirs() error {
	cursor, err := NewReader(r.root, false)
	if err != nil {
		return err
	}
	defer cursor.Close()
	for i := range slices.Backward(r.files) {
		if e := &r.files[i]; e.Kind == Dir && r.todo[i] {
			if !r.check(e.Path, r.closeDir(cursor, e)) {
				break
			}
		}
	}
	return context.Cause(r.ctx)
}

func (r *restorer) closeDir(cursor *Reader, e *Entry) error {
	d, name, err := cursor.seek(e.Path)
	if err != nil {
		return err
	}
	if err := cmp.Or(d.setTime(name, e.ModTime), d.chmod(name, e.Mode)); err != nil {
		return err
	}
	s, err := d.stat(name)
	e.Stamp, e.ModTime = r.dirStamp(s), s.modTime
	return err
}

// settle waits until the filesystem's clock has passed every stamp, so that no
// later write can repeat one. It drops the stamps for which that would take long.
func (r *restorer) settle(root dir) {
	var latest, now int64
	for i := range r.files {
		latest = max(latest, r.files[i].Stamp.ChangeTime)
	}
	const attempts, immediate = 14, 2 // a recent kernel moves the clock as soon as someone has looked
	for attempt := 0; attempt < attempts && latest > 0 && now <= latest; attempt++ {
		if attempt > immediate {
			time.Sleep(time.Millisecond)
		}
		var st unix.Stat_t
		if unix.UtimesNanoAt(int(root), ".", nil, 0) != nil || unix.Fstat(int(root), &st) != nil {
			break
		}
		now = st.Ctim.Nano()
	}
	for i := range r.files {
		if r.files[i].Stamp.ChangeTime >= now {
			r.files[i].Stamp = Stamp{}
		}
	}
}
