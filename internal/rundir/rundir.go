// Package rundir names the directories that the agent and the commands share,
// and handles the files in them with care.
package rundir

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Home is Holdover's own directory inside Nomad's data directory.
func Home(dataDir string) string {
	return filepath.Join(dataDir, "holdover")
}

// Spare is where sockets and derived files go when Home cannot take them. It
// depends only on the user and the data directory, so commands can find it.
func Spare(dataDir string) string {
	base := "/tmp"
	if os.Geteuid() == 0 {
		base = "/run"
	}
	sum := sha256.Sum256([]byte(filepath.Clean(dataDir)))
	return filepath.Join(base, fmt.Sprintf("holdover-%d-%x", os.Geteuid(), sum[:6]))
}

// Make creates a directory that only this user can enter.
func Make(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !os.IsExist(err) {
		return err
	}
	if err := Owned(dir); err != nil {
		return err
	}
	return os.Chmod(dir, 0o700)
}

// Owned refuses a directory that someone else could have put in our way.
func Owned(dir string) error {
	for _, stat := range []func(string) (os.FileInfo, error){os.Lstat, os.Stat} {
		info, err := stat(dir)
		if err != nil {
			return err
		}
		if st, ok := info.Sys().(*syscall.Stat_t); !ok || int(st.Uid) != os.Geteuid() {
			return fmt.Errorf("%s belongs to another user", dir)
		}
	}
	return nil
}
