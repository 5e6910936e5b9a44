package repository

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/tree"
)

// Tracked is one entry of the index.
type Tracked struct {
	Path  string // from the project's directory
	id    string
	mode  uint32
	flags uint32
}

// The flags of an entry, as git holds them in memory. The upper half is stored only if it is in use.
const (
	flagStage        = 0x3000
	flagExtended     = 0x4000
	flagAssumeValid  = 0x8000
	flagIntentToAdd  = 1 << 29
	flagSkipWorktree = 1 << 30

	modeSubmodule = 0o160000
)

// IsSubmodule reports whether the entry stands for a commit of another repository.
func (t *Tracked) IsSubmodule() bool { return t.mode == modeSubmodule }

// IsSparse reports whether git expects no file for the entry.
func (t *Tracked) IsSparse() bool { return t.flags&flagSkipWorktree != 0 }

// listIndex returns the index without its times and inodes, which mean nothing in a copy:
// for each entry a line "MODE FLAGS ID PATH", ended by NUL.
func (r *Repository) listIndex(ctx context.Context) (string, error) {
	// Only --debug shows every flag.
	output, err := r.git().run(ctx, "ls-files", "--stage", "--debug", "-z", "--", ":(literal)./"+r.prefix)
	var listing strings.Builder
	for output != "" && err == nil {
		var entry, flags string
		entry, output, _ = strings.Cut(output, "\x00")
		_, output, _ = strings.Cut(output, "flags: ")
		flags, output, _ = strings.Cut(output, "\n")
		header, path, _ := strings.Cut(entry, "\t")
		fields := strings.Fields(header)
		bits, flagsErr := strconv.ParseUint(flags, 16, 32)
		if len(fields) != 3 || flagsErr != nil {
			return "", fault.New(fault.Unsupported, "git lists its index in an unknown form: %.100q", entry).Fix("report this, with the output of `git version`")
		}
		if path, ok := strings.CutPrefix(path, r.prefix); ok && tree.CheckPath(path) == nil {
			bits &= flagStage | flagAssumeValid | flagIntentToAdd | flagSkipWorktree
			listing.WriteString(fields[0] + " " + strconv.FormatUint(bits, 16) + " " + fields[1] + " " + path + "\x00")
		}
	}
	return listing.String(), err
}

func parseListing(listing string) []Tracked {
	entries := make([]Tracked, 0, strings.Count(listing, "\x00"))
	for len(entries) < cap(entries) {
		var t Tracked
		var mode, flags string
		mode, listing, _ = strings.Cut(listing, " ")
		flags, listing, _ = strings.Cut(listing, " ")
		t.id, listing, _ = strings.Cut(listing, " ")
		t.Path, listing, _ = strings.Cut(listing, "\x00")
		modeBits, _ := strconv.ParseUint(mode, 8, 32) // listIndex wrote both
		flagBits, _ := strconv.ParseUint(flags, 16, 32)
		t.mode, t.flags = uint32(modeBits), uint32(flagBits)
		entries = append(entries, t)
	}
	return entries
}

// encodeIndex writes git's index format, and tells git not to look for the hidden files.
func encodeIndex(entries []Tracked, hidden map[string]bool, objectFormat string) []byte {
	const versionAt, beforeMode, afterMode, longestName = 7, 24, 12, 0xfff
	var zeros [beforeMode]byte
	order := binary.BigEndian
	index := order.AppendUint32([]byte("DIRC\x00\x00\x00\x02"), uint32(len(entries)))
	for _, t := range entries {
		start := len(index)
		index = append(order.AppendUint32(append(index, zeros[:]...), t.mode), zeros[:afterMode]...)
		index, _ = hex.AppendDecode(index, []byte(t.id)) // git wrote it
		flags := t.flags | uint32(min(len(t.Path), longestName))
		if hidden[t.Path] {
			flags |= flagSkipWorktree
		}
		if extended := uint16(flags >> 16); extended != 0 {
			index[versionAt] = 3
			index = order.AppendUint16(order.AppendUint16(index, uint16(flags)|flagExtended), extended)
		} else {
			index = order.AppendUint16(index, uint16(flags))
		}
		index = append(index, t.Path...)
		index = append(index, zeros[:8-(len(index)-start)%8]...)
	}
	sum := sha1.New()
	if objectFormat == "sha256" {
		sum = sha256.New()
	}
	sum.Write(index)
	return sum.Sum(index)
}
