package seal

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// Where a key came from, as status reports it.
const (
	SourceFile      = "file"
	SourceSystemd   = "systemd"
	SourceGenerated = "generated"
	SourceNone      = "none"
)

// Load returns a Sealer for the first key that applies: keyFile, the systemd
// credential in credentialsDir, or a key of our own in home.
func Load(keyFile, credentialsDir, home string) (sealer *Sealer, source string, err error) {
	path, source := filepath.Join(home, "key"), SourceGenerated
	if keyFile != "" {
		path, source = keyFile, SourceFile
	} else if credentialsDir != "" {
		credential := filepath.Join(credentialsDir, "holdover-key")
		if _, err := os.Stat(credential); !errors.Is(err, fs.ErrNotExist) {
			path, source = credential, SourceSystemd
		}
	}

	material, err := os.ReadFile(path)
	material = trimText(material)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// A key file on tmpfs is meant to vanish at power-off.
		material, err = generate(path)
	case err == nil && source == SourceGenerated && len(material) < minKeyLength:
		if _, err = rundir.SetAside(path); err == nil {
			material, err = generate(path)
		}
	}
	if err == nil {
		sealer, err = New(material)
	}
	if err != nil {
		return nil, SourceNone, fmt.Errorf("cannot use the key %s: %w", path, err)
	}
	return sealer, source, nil
}

// trimText makes a key the same key however an editor saved it.
func trimText(material []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(material, []byte("\xef\xbb\xbf")))
}

func generate(path string) ([]byte, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	material := []byte(rand.Text() + rand.Text())
	return material, rundir.WriteFile(path, material)
}
