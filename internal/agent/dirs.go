package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/rundir"
)

const (
	// maxSocketDir leaves room for a name within the 107 bytes of a socket's path.
	maxSocketDir = 70
	// roomNeeded is about what the derived configuration takes.
	roomNeeded = 64 << 10
)

// dirs says where the files go that every start writes again. Each is either home
// or the spare directory, and Nomad starts as long as one of the two takes writes.
type dirs struct {
	// runDir is home, unless home takes no writes. socketDir is the same, unless that
	// path is too long.
	runDir, socketDir string
	// secretDir has the copies of Nomad's configuration. It is the spare directory, so
	// that a copy of data_dir has none of their tokens.
	secretDir string
	spare     rundir.Claim
}

func (d *dirs) chooseDirs(dataDir string, homeErr error, log hclog.Logger) error {
	home, spare := rundir.Home(dataDir), rundir.Spare(dataDir)
	*d = dirs{runDir: home, socketDir: home, secretDir: spare, spare: rundir.Claim{Dir: spare}}
	spareErr := d.spare.Take()
	if homeErr != nil || len(home) > maxSocketDir {
		if d.socketDir = spare; spareErr != nil {
			return fmt.Errorf("cannot put sockets in %s or in %s: %w", home, spare, errors.Join(homeErr, spareErr))
		}
	}
	if spareErr == nil {
		spareErr = tryWriting(spare)
	}
	switch {
	case homeErr != nil:
		log.Error("cannot write to Holdover's directory", "dir", home, "error", homeErr, "using", spare)
		d.runDir = spare
	case spareErr != nil:
		log.Warn("Nomad's configuration is copied into data_dir, with any token in it", "unusable", spare, "error", spareErr)
		d.secretDir = home
	}
	if d.secretDir != home && !errors.Is(homeErr, rundir.ErrHung) {
		if err := rundir.Bounded(func() error { return nomadconfig.RemoveSecrets(home) }); err != nil {
			log.Warn("cannot delete old copies of Nomad's configuration from data_dir", "error", err)
		}
	}
	return nil
}

func tryWriting(dir string) error {
	path := filepath.Join(dir, ".write-test")
	defer func() { _ = os.Remove(path) }()
	return os.WriteFile(path, make([]byte, roomNeeded), 0o600)
}
