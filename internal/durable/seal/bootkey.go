package seal

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// BootKey is a key that outlasts the agent but not the machine's power. Nobody can
// read what it has sealed after a reboot. It is safe for concurrent use.
type BootKey struct {
	Dir string // on a tmpfs; it is made when the key is first needed

	mu       sync.Mutex
	material []byte
}

// Find returns nil if no key has been made since the machine booted.
func (k *BootKey) Find() *Sealer {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.load()
	sealer, _ := New(k.material)
	return sealer
}

// Make returns the key, and makes it if need be.
func (k *BootKey) Make() (*Sealer, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.load(); k.material == nil {
		k.material = newMaterial()
	}
	if err := k.save(); err != nil {
		return nil, fmt.Errorf("cannot keep a key in memory until the next reboot: %w", err)
	}
	return New(k.material)
}

// Restore writes the key again if its file is gone. systemd-logind deletes a user's
// files from /dev/shm when that user logs out.
func (k *BootKey) Restore() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.material != nil {
		_ = k.save() // the next Make reports it
	}
}

func (k *BootKey) path() string { return filepath.Join(k.Dir, "key") }

func (k *BootKey) load() {
	if k.material != nil || rundir.Owned(k.Dir) != nil {
		return
	}
	if material, _ := os.ReadFile(k.path()); len(material) >= minKeyLength {
		k.material = material
	}
}

func (k *BootKey) save() error {
	var fs unix.Statfs_t
	if parent := filepath.Dir(k.Dir); unix.Statfs(parent, &fs) != nil || fs.Type != unix.TMPFS_MAGIC {
		return fmt.Errorf("%s is not a tmpfs", parent)
	}
	if err := rundir.Make(k.Dir); err != nil {
		return err
	}
	if saved, _ := os.ReadFile(k.path()); string(saved) == string(k.material) {
		return nil
	}
	return rundir.WriteFile(k.path(), k.material)
}
