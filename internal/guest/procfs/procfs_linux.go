// Package procfs reads what the kernel knows about the guest's descendants.
package procfs

import (
	"bytes"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Task is a process at one moment.
type Task struct {
	Pid, Parent, Session int
	State                byte // R, S, D, Z, T and so on
}

// Descendants returns the processes below this one, each after its parent. One
// that entered the namespace from outside, such as a relay, is not among them.
func Descendants() []Task {
	self := os.Getpid()
	children := map[int][]Task{}
	for _, name := range names("/proc") {
		pid, err := strconv.Atoi(name)
		if err != nil || pid == self {
			continue
		}
		if task, ok := readTask(pid); ok {
			children[task.Parent] = append(children[task.Parent], task)
		}
	}
	found := children[self]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].Pid]...)
	}
	return found
}

func readTask(pid int) (Task, bool) {
	var buf [256]byte
	stat := Read(path(pid, "stat"), buf[:])
	// The program's name, in parentheses, may hold anything.
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if len(fields) < 4 {
		return Task{}, false
	}
	parent, _ := strconv.Atoi(fields[1])
	session, _ := strconv.Atoi(fields[3])
	return Task{Pid: pid, Parent: parent, Session: session, State: fields[0][0]}, true
}

// LockLimit returns the soft RLIMIT_LOCKS of any user's process.
func LockLimit(pid int) uint64 {
	var buf [2048]byte
	return uint64(Number(Read(path(pid, "limits"), buf[:]), "Max file locks"))
}

// Descriptors returns the paths of the links to a process's open files.
func Descriptors(pid int) []string {
	dir := path(pid, "fd/")
	links := names(dir)
	for i, name := range links {
		links[i] = dir + name
	}
	return links
}

// Written returns how many bytes a process and its reaped children have written to disks.
func Written(pid int) int64 {
	var buf [512]byte
	return Number(Read(path(pid, "io"), buf[:]), "write_bytes:")
}

// ListeningSockets returns the TCP and unix sockets that accept connections,
// named as a descriptor's link names them.
func ListeningSockets() map[string]bool {
	sockets := map[string]bool{}
	for _, table := range []struct {
		name, listening string
		inodeColumn     int
	}{{"tcp", "0A", 9}, {"tcp6", "0A", 9}, {"unix", "00010000", 6}} {
		text, _ := os.ReadFile("/proc/net/" + table.name) // a kernel may lack IPv6
		for line := range strings.Lines(string(text)) {
			if row := strings.Fields(line); len(row) > table.inodeColumn && row[3] == table.listening {
				sockets["socket:["+row[table.inodeColumn]+"]"] = true
			}
		}
	}
	return sockets
}

// Read returns the start of one of the kernel's small files, or nothing if it is gone.
func Read(path string, buf []byte) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	n, _ := unix.Read(fd, buf)
	return buf[:max(n, 0)]
}

// Number returns the number that follows key at the start of a line, or 0.
func Number(text []byte, key string) int64 {
	for line := range bytes.Lines(text) {
		if rest, ok := bytes.CutPrefix(line, []byte(key)); ok {
			word, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
			number, _ := strconv.ParseInt(string(word), 10, 64)
			return number
		}
	}
	return 0
}

func path(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

func names(dir string) []string {
	file, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	list, _ := file.Readdirnames(-1) // a process may end meanwhile
	return list
}
