package seal

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

func newMaterial() []byte { return []byte(rand.Text() + rand.Text()) }

// trimText makes a key the same key however an editor saved it.
func trimText(material []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(material, []byte("\xef\xbb\xbf")))
}

func readKey(path string) (*Sealer, error) { return keyFrom(path, os.ReadFile) }

// makeKey writes a key to path, unless one is there by now.
func makeKey(path string) (*Sealer, error) { return keyFrom(path, generate) }

func keyFrom(path string, get func(path string) ([]byte, error)) (*Sealer, error) {
	sealer, err := rundir.Within(rundir.DiskTimeout, func() (*Sealer, error) {
		material, err := get(path)
		if err != nil {
			return nil, err
		}
		return New(trimText(material))
	})
	if err != nil {
		return nil, fmt.Errorf("cannot use the key %s: %w", path, err)
	}
	return sealer, nil
}

func generate(path string) ([]byte, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	// Agents that start together must end up with one key. A file system with no
	// locks is no reason to have none.
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_EX)

	// A key that cannot be read now may be readable later, so it is never replaced.
	switch material, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || len(trimText(material)) >= minKeyLength:
		return material, err
	}
	material := newMaterial()
	if err := rundir.WriteFile(path, material); err != nil {
		return nil, err
	}
	return material, rundir.SyncDir(filepath.Dir(dir.Name())) // the folder may be new
}
