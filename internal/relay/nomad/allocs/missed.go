package allocs

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

// missedWrites is a flag outside the cache, which is up while changes do not reach
// the cache's file. Tasks go on getting new answers meanwhile.
type missedWrites struct {
	paths   []string // the flag is an empty directory, at the first that takes it
	flagged bool
}

func missedWritesIn(stateDir, sparePath string) missedWrites {
	paths := []string{filepath.Join(stateDir, "holdover-missed-writes"), sparePath}
	return missedWrites{paths, slices.ContainsFunc(paths, isOurs)}
}

// isOurs does not believe a flag that another user has made.
func isOurs(path string) bool { return rundir.Owned(path) == nil }

// flag reports no error, since the disk's fault has a warning already. What fails
// is tried again at the next call.
func (m *missedWrites) flag(missed bool) {
	if missed == m.flagged {
		return
	}
	for _, path := range m.paths {
		if missed && rundir.Make(path) == nil || !missed && os.Remove(path) == nil {
			_ = rundir.SyncDir(filepath.Dir(path))
			if missed {
				break
			}
		}
	}
	m.flagged = slices.ContainsFunc(m.paths, isOurs)
}
