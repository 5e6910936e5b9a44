package tree

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"slices"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
)

// An upload is contents, each after a 1, then a 0 and a delta. The delta comes
// last, so that it describes the bytes that were really sent.

const (
	maxEagerBytes = 1 << 20 // new content up to this size is sent without asking
	maxRounds     = 5
)

// Opener opens the content of a File.
type Opener func(Entry) (io.ReadCloser, error)

// Post sends one upload, which write produces, and returns the content that the
// receiver still lacks. It does not return before write has.
type Post func(write func(io.Writer) error) (missing []Hash, err error)

// Upload sends files to a receiver that has base. It returns the files as they
// were sent: one may have changed or gone since it was scanned.
func Upload(base, files Manifest, open Opener, post Post) (Manifest, error) {
	wanted, size := map[Hash]bool{}, int64(0)
	for old, now := range Pairs(base, files) {
		if now != nil && now.Kind == File && now.Size > 0 && (old == nil || old.Hash != now.Hash) {
			if wanted[now.Hash], size = true, size+now.Size; size > maxEagerBytes {
				clear(wanted)
				break
			}
		}
	}
	for range maxRounds {
		missing, err := post(func(w io.Writer) (err error) {
			out := bufio.NewWriterSize(w, StreamBuffer)
			if files, err = sendContents(out, files, wanted, open); err != nil {
				return err
			}
			WriteNumber(out, 0)
			WriteDelta(out, withoutRestamped(base.DeltaTo(files), base), Hashes|Times)
			return out.Flush()
		})
		if err != nil || len(missing) == 0 {
			return files, err
		}
		for _, hash := range missing {
			wanted[hash] = true
		}
	}
	return nil, fault.New(fault.Unavailable, "the server still lacks files after %d uploads", maxRounds).Fix("try again")
}

// withoutRestamped drops what differs only in its stamp, which means nothing on another disk.
func withoutRestamped(delta Delta, base Manifest) Delta {
	return slices.DeleteFunc(delta, func(e Entry) bool {
		old := base.Find(e.Path)
		if old != nil {
			e.Stamp = old.Stamp
		}
		return old != nil && *old == e
	})
}

func sendContents(out *bufio.Writer, files Manifest, wanted map[Hash]bool, open Opener) (Manifest, error) {
	var changed Delta
	for i := 0; i < len(files) && len(wanted) > 0; i++ {
		e := files[i]
		if e.Kind != File || !wanted[e.Hash] {
			continue
		}
		content, err := open(e)
		if Vanished(err) {
			changed = append(changed, Entry{Path: e.Path})
			continue
		} else if err != nil {
			return nil, err
		}
		sum := sha256.New()
		WriteNumber(out, 1)
		e.Size, err = WriteContent(out, io.TeeReader(content, sum))
		if _ = content.Close(); err != nil {
			return nil, err
		}
		if e.Hash = Hash(sum.Sum(nil)); e.Hash != files[i].Hash {
			e.Stamp, e.ModTime = Stamp{}, time.Now().UnixNano()
			changed = append(changed, e)
		}
		delete(wanted, e.Hash)
	}
	return files.Apply(changed)
}

// ReceiveUpload hands each content of an upload to put, which reads it to its
// end, and copies the upload's delta to list, from where ReadUploaded decodes it.
func ReceiveUpload(r io.Reader, put func(io.Reader) error, list io.Writer) error {
	in := bufio.NewReaderSize(r, StreamBuffer)
	for range MaxEntries + 1 {
		more, err := ReadNumber(in, 1)
		if err != nil {
			return err
		}
		if more == 0 {
			return copyDelta(list, in)
		}
		if err := put(ReadContent(in)); err != nil {
			return err
		}
	}
	return errTooManyEntries()
}

func copyDelta(to io.Writer, in *bufio.Reader) error {
	left, err := ReadNumber(in, maxEncoded)
	if err == nil {
		_, err = to.Write(binary.AppendUvarint(nil, uint64(left)))
	}
	for err == nil && left > 0 {
		var piece []byte
		if piece, err = in.Peek(min(left, in.Size())); err != nil {
			return cutOff(err)
		}
		_, err = to.Write(piece)
		copied, _ := in.Discard(len(piece))
		left -= copied
	}
	return err
}

// ReadUploaded decodes the delta that ReceiveUpload copied. Manifest.Apply validates it.
func ReadUploaded(list io.Reader, reserve Reserve) (Delta, error) {
	delta, err := ReadDelta(bufio.NewReader(list), reserve)
	if slices.ContainsFunc(delta, func(e Entry) bool { return e.Unread() || e.Stamp != Stamp{} }) {
		return nil, errDamaged()
	}
	return delta, err
}
