package pod

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/internal/fault"
	"github.com/airlock-run/airlock/internal/guest/daemon"
)

// serverPatience ends a pod whose server died before it could connect.
const serverPatience = 5 * time.Minute

// Main runs one step.
func Main(args []string) error {
	if len(args) > 0 {
		switch args[0] {
		case Install:
			return install(args[1:])
		case Seed:
			return seed(VolumeDir, args[1:])
		case Wait:
			return wait()
		case Canary:
			return canary()
		case Halt:
			return halt()
		}
	}
	return fault.New(fault.Invalid, "usage: pod install|seed|wait|canary|halt")
}

func canary() error {
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(CanaryPort))
	if err != nil {
		return err
	}
	go acceptEach(listener, func(net.Conn) {})
	return wait()
}

func acceptEach(listener net.Listener, handle func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		if err != nil { // short of descriptors or memory, for now
			time.Sleep(20 * time.Millisecond)
			continue
		}
		handle(conn)
		_ = conn.Close()
	}
}

// wait ends with its server's connection, so a pod that has no session cannot outlive a crash.
func wait() error {
	listener, err := daemon.Listen(Address)
	if err != nil {
		return err
	}
	abandoned := time.AfterFunc(serverPatience, func() { _ = listener.Close() })
	conn, err := listener.Accept()
	if abandoned.Stop(); err != nil {
		return fmt.Errorf("no server came: %w", err)
	}
	verifier, err := answer(conn)
	if errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	if err := obeyHalt(); err != nil {
		return err
	}
	return daemon.Run(daemon.Options{Listener: daemon.WithFirst(conn, listener), Verifier: verifier})
}

// answer serves requests until one brings a verifier.
func answer(conn io.ReadWriter) (verifier string, _ error) {
	for {
		request, err := receive[Request](conn)
		if err != nil {
			return "", err
		}
		var reply Reply
		switch {
		case len(request.Reach) > 0:
			reply.Reached, err = reach(request.Reach)
		case request.Describe:
			reply, err = describe()
		}
		if err != nil {
			reply = Reply{Error: err.Error()}
		}
		if err := send(conn, reply); err != nil || request.Verifier != "" {
			return request.Verifier, err
		}
	}
}

func describe() (Reply, error) {
	reply := Reply{Env: os.Environ(), Etc: map[string]string{}, Shell: "/bin/sh"}
	if _, err := os.Stat("/bin/bash"); err == nil {
		reply.Shell = "/bin/bash"
	}
	for _, name := range []string{"passwd", "group", "gitconfig"} {
		content, err := readEtc("/etc/" + name)
		if err != nil {
			return Reply{}, err
		}
		reply.Etc[name] = content
	}
	return reply, nil
}

// readEtc returns nothing for a file that a sandbox could not read either.
func readEtc(path string) (string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return "", nil
	}
	if info.Size() > MaxEtcFile {
		return "", fmt.Errorf("its %s is larger than %d KiB", path, MaxEtcFile>>10)
	}
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrPermission) {
		err = nil
	}
	return string(content), err
}
