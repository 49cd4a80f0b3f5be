package durable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

// oldestFormat is the first format that was released. It had no buckets for
// large records, so the same code reads it.
const oldestFormat = 1

var errOtherKey = errors.New("it was written with another key")

// readHeader returns the key that opens a file. A file of an earlier format or
// a former key is outdated, and is migrated by writing a new one from memory.
func readHeader(header []byte, opts Options) (_ *seal.Sealer, outdated bool, _ error) {
	if len(header) < 4 {
		return nil, false, errors.New("it has no format version")
	}
	version, check := binary.BigEndian.Uint32(header), header[4:]
	if version < oldestFormat || version > formatVersion {
		return nil, false, fmt.Errorf("it has format version %d, and this Holdover reads up to version %d", version, formatVersion)
	}
	for _, s := range append([]*seal.Sealer{opts.Sealer}, opts.Former...) {
		if bytes.Equal(check, keyCheck(s)) {
			return s, version != formatVersion || s != opts.Sealer, nil
		}
	}
	return nil, false, errOtherKey
}

// oldCopies lists the files that the releases of format 1 set aside for good.
func oldCopies(path string) (copies []string) {
	dir, name := filepath.Split(path)
	names, _ := fs.Glob(os.DirFS(dir), name+"*.aside-*") // fails only for a bad pattern
	for _, name := range names {
		copies = append(copies, filepath.Join(dir, name))
	}
	return copies
}
