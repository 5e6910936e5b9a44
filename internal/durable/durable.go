// Package durable makes files outlast a crash of the machine.
package durable

import (
	"errors"
	"os"
	"sync"
)

// Sync flushes files or directories, all at once so that the disk can merge the flushes.
func Sync(paths ...string) error {
	errs := make([]error, len(paths))
	var syncs sync.WaitGroup
	for i, path := range paths {
		syncs.Go(func() {
			file, err := os.Open(path)
			if err == nil {
				err = errors.Join(file.Sync(), file.Close())
			}
			errs[i] = err
		})
	}
	syncs.Wait()
	return errors.Join(errs...)
}

// Replace writes a private file that a crash leaves whole, with the old content or the new.
// The new is sure to stay once its directory is synced. Calls for one path must not overlap.
func Replace(path string, content []byte) error {
	draft, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), path)
}
