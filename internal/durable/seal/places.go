package seal

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// Places are where a key may be.
type Places struct {
	KeyFile    string   // stale_key_file, if it is set
	Credential string   // systemd's, if it passes any
	TPM        string   // a device, or an emulator's socket
	HostKeys   []string // outside data_dir, best first
	Home       string   // inside data_dir
}

// PlacesOf returns the Places of an agent with this environment.
func PlacesOf(dataDir, keyFile string, getenv func(string) string) Places {
	p := Places{KeyFile: keyFile, TPM: cmp.Or(getenv("HOLDOVER_TPM"), "/dev/tpmrm0"), Home: rundir.Home(dataDir)}
	if dir := getenv("CREDENTIALS_DIRECTORY"); dir != "" {
		p.Credential = filepath.Join(dir, "holdover-key")
	}
	dirs := []string{getenv("XDG_STATE_HOME")}
	if !filepath.IsAbs(dirs[0]) {
		dirs = []string{"/var/lib", filepath.Join(getenv("HOME"), ".local", "state")}
	}
	for _, dir := range dirs {
		p.HostKeys = append(p.HostKeys, filepath.Join(dir, "holdover", "key"))
	}
	p.HostKeys = slices.DeleteFunc(p.HostKeys, func(path string) bool {
		below, err := filepath.Rel(dataDir, path)
		return !filepath.IsAbs(path) || err == nil && filepath.IsLocal(below)
	})
	return p
}

// oldKey is where the releases of format 1 kept the default key.
func (p Places) oldKey() string { return filepath.Join(p.Home, "key") }

// sealedKey is the key as the TPM sealed it.
func (p Places) sealedKey() string { return filepath.Join(p.Home, "key.tpm") }
