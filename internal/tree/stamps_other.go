//go:build !linux

package tree

func (dir) stampsDirs() (device uint64, known bool) { return 0, false }

func (dir) stampsFiles() bool { return true }
