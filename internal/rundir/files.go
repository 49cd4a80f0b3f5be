package rundir

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
)

// WriteFile replaces path with a private file, whole or not at all, even
// through a power cut.
func WriteFile(path string, data []byte) error {
	dir := filepath.Dir(path)
	f, err := renameio.TempFile(dir, path) // renameio.WriteFile would keep a wider mode
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	if _, err := f.Write(data); err != nil {
		return err
	}
	if err := f.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return SyncDir(dir)
}

// Remove deletes path if it exists, in a way that a power cut does not undo.
func Remove(path string) error {
	// A read-only disk refuses to delete even what is not there.
	if _, err := os.Lstat(path); os.IsNotExist(err) {
		return nil
	}
	if err := os.Remove(path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// SyncDir makes the names in dir durable.
func SyncDir(dir string) error {
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
