package wire

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"
)

// sockets returns the two ends of a real connection.
func sockets(t *testing.T, network string) (near, far net.Conn) {
	address := "127.0.0.1:0"
	if network == "unix" {
		address = filepath.Join(t.TempDir(), "s")
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if near, err = net.Dial(network, listener.Addr().String()); err == nil {
		far, err = listener.Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	_ = near.SetDeadline(time.Now().Add(2 * time.Minute))
	t.Cleanup(func() { _, _ = near.Close(), far.Close() })
	return near, far
}

// tunnels returns a function that joins two new TCP connections through one stream.
func tunnels(t *testing.T, network string) func() (client, server net.Conn) {
	routes, waiting := Routes{}, make(chan net.Conn, 1)
	echo.HandleStream(routes, func(_ context.Context, _ string, accept func(string) *Stream) error {
		conn := <-waiting
		s := accept("")
		s.Relay(conn, s)
		return nil
	})
	near, far := sockets(t, network)
	serve(t, far, guestRole, routes)
	conn := serve(t, near, serverRole, nil)
	return func() (client, server net.Conn) {
		client, entry := sockets(t, "tcp")
		server, exit := sockets(t, "tcp")
		waiting <- exit
		s := open(t, conn)
		go s.Relay(entry, s)
		return client, server
	}
}

func awaitPipes(t *testing.T, open bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); openPipes.Load() > 0 != open; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d pipes are open", openPipes.Load())
		}
	}
}

func TestSplicedStreamsKeepTheirBytes(t *testing.T) {
	for _, network := range []string{"unix", "tcp"} {
		tunnel := tunnels(t, network)
		for _, count := range []byte{1, maxPipes/4 + 2} { // each takes four pipes, so some get none
			var streams sync.WaitGroup
			for seed := range count {
				client, server := tunnel()
				source := rand.NewChaCha8([32]byte{seed})
				random, sent := rand.New(source), make([]byte, 5*spliceAfter)
				_, _ = source.Read(sent)
				streams.Go(func() {
					_, _ = io.Copy(server, struct{ io.Reader }{server})
					_ = server.Close()
				})
				streams.Go(func() {
					for rest := sent; len(rest) > 0; {
						n, _ := client.Write(rest[:min(len(rest), 1+random.IntN(1<<random.IntN(19)))])
						rest = rest[max(n, 1):]
					}
					_ = client.(*net.TCPConn).CloseWrite()
				})
				streams.Go(func() {
					if got, err := io.ReadAll(client); err != nil || !bytes.Equal(got, sent) {
						t.Errorf("over %s, %d of %d bytes came back, or others: %v", network, len(got), len(sent), err)
					}
				})
			}
			streams.Wait()
		}
	}
	awaitPipes(t, false)
}

func TestAStalledSplicedStreamHoldsUpNoOtherAndPassesOnAReset(t *testing.T) {
	tunnel := tunnels(t, "unix")
	reader, writer := tunnel()
	flooded := make(chan error)
	go func() {
		_, err := io.Copy(writer, rand.NewChaCha8([32]byte{}))
		flooded <- err
	}()
	if _, err := io.CopyN(io.Discard, reader, 3*spliceAfter); err != nil {
		t.Fatal(err)
	}
	awaitPipes(t, canSplice())

	client, server := tunnel()
	go func() { _, _ = server.Write(make([]byte, 8*spliceAfter)) }()
	// A reset drops what is on its way, which can be all of it.
	if _, err := io.CopyN(io.Discard, client, 3*spliceAfter); err != nil {
		t.Fatal(err)
	}
	ResetConn(server)
	if n, err := io.Copy(io.Discard, client); err == nil {
		t.Errorf("a stream that was reset ended well, after %d more bytes", n)
	}
	ResetConn(reader)
	if err := <-flooded; err == nil {
		t.Error("the writer was not told")
	}
	awaitPipes(t, false)
}
