package treesync

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"testing"

	"github.com/airlock-run/airlock/internal/guest/wire"
	"github.com/airlock-run/airlock/internal/tree"
)

// answering returns a connection to a guest that accepts each call, and then sends answer.
func answering(t *testing.T, answer []byte) *wire.Conn {
	routes := wire.Routes{}
	for _, method := range []wire.Method[Dir, wire.None]{restore, capture} {
		method.HandleStream(routes, func(_ context.Context, _ Dir, accept func(wire.None) *wire.Stream) error {
			stream := accept(wire.None{})
			_, _ = stream.Write(answer)
			_ = stream.CloseWrite()
			_, err := io.Copy(io.Discard, stream)
			return err
		})
	}
	near, far := net.Pipe()
	go func() {
		if conn, err := wire.Admit(far, wire.Verifier("token")); err == nil {
			conn.Serve(t.Context(), routes)
		}
	}()
	conn, err := wire.Greet(t.Context(), near, "token")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

type hasher map[tree.Hash]bool

func (hasher) Choose(listing tree.Manifest) (places []int, _ error) {
	for i := range listing {
		if listing[i].Unread() {
			places = append(places, i)
		}
	}
	return places, nil
}

func (h hasher) Put(content io.Reader) (tree.Hash, int64, error) {
	data, err := io.ReadAll(content)
	h[tree.Sum(data)] = true
	return tree.Sum(data), int64(len(data)), err
}

// The path goes into a list with a sound checksum, which a fuzzer could not find for itself.
func FuzzGuestsAnswers(f *testing.F) {
	const noError = "\x02{}"
	f.Add([]byte(noError), "file", []byte("\x01x\x00\x00"))
	f.Add([]byte(noError), "../file", []byte("\x01x\x00\x02"+noError))
	f.Add([]byte(noError+"\x01\x00"+noError), "ours", []byte{})
	f.Fuzz(func(t *testing.T, before []byte, path string, after []byte) {
		var answer bytes.Buffer
		out := bufio.NewWriter(&answer)
		_, _ = out.Write(before)
		tree.WriteDelta(out, tree.Delta{{Path: path, Kind: tree.File, Size: 1, Hash: tree.Sum([]byte("claimed"))}}, tree.Hashes)
		_, _ = out.Write(after)
		_ = out.Flush()
		conn, received := answering(t, answer.Bytes()), hasher{}

		if listing, _, err := Capture(t.Context(), conn, Dir{}, nil, nil, received); err == nil {
			for _, e := range listing {
				if tree.CheckPath(e.Path) != nil || e.Kind == tree.File && !received[e.Hash] {
					t.Errorf("a capture believed %+v", e)
				}
			}
		}
		target := tree.Manifest{{Path: "ours", Kind: tree.File, Hash: tree.EmptyHash}}
		stamped, err := Restore(t.Context(), conn, Dir{}, target, nil, func(*bufio.Writer, *tree.Entry) error { return nil })
		if err == nil && stamped.Digest() != target.Digest() {
			t.Errorf("a restore believed %+v", stamped)
		}
	})
}
