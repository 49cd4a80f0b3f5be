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

// Spare is an agent's directory outside the data directory. It has the copies of
// Nomad's configuration, which can hold tokens, and whatever Home cannot take. It
// depends only on the user and the data directory, so commands can find it.
func Spare(dataDir string) string { return SpareOf(os.Geteuid(), dataDir) }

// SpareOf is the Spare of an agent that runs as that user.
func SpareOf(uid int, dataDir string) string {
	base := "/tmp"
	if uid == 0 {
		base = "/run"
	}
	return filepath.Join(base, name(uid, dataDir))
}

// MemoryOf is a directory of that user's agent that ends with the machine's power.
// /tmp is often on the disk, and only root can write to /run.
func MemoryOf(uid int, dataDir string) string { return filepath.Join("/dev/shm", name(uid, dataDir)) }

func name(uid int, dataDir string) string {
	sum := sha256.Sum256([]byte(filepath.Clean(dataDir)))
	return fmt.Sprintf("holdover-%d-%x", uid, sum[:6])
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
