//go:build !linux

package trash

import "os"

// Bin deletes at once on this system, where no sandbox writes to the server's disk.
type Bin struct{}

// Open returns a Bin.
func Open(string) *Bin { return &Bin{} }

// Put deletes path.
func (*Bin) Put(path string) error { return os.RemoveAll(path) }

// Close does nothing.
func (*Bin) Close() {}
