// Package secretdirs keeps tasks' secrets off the disk after a reboot.
//
// Nomad up to 2.0.4 mounts a tmpfs on a task's secrets/ and private/ when it
// builds the task's directory, and never again. After a reboot it renders secrets
// into the bare directories. Restore mounts them first, in the form that Nomad
// takes for its own, so 2.0.5, which does mount them again, leaves them alone.
package secretdirs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// defaultSizeMB is the size of private/, and of secrets/ unless the task sets
// resources.secrets.
const defaultSizeMB = 1

// A dir is one secrets/ or private/.
type dir struct {
	allocID, task, name string
	sizeMB              uint64
}

func (d dir) String() string { return filepath.Join(d.allocID, d.task, d.name) }

// Restore puts the secrets/ and private/ of each task in Nomad's state on an
// empty tmpfs, unless they are on one, and deletes what the disk held there.
// It must be called while Nomad is not running.
//
// It returns what is left on the disk, and why. None of that should keep Nomad
// from starting.
func Restore(stateDir, allocDir string) (problems []error) {
	stored, err := storedDirs(filepath.Join(stateDir, "state.db"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return []error{fmt.Errorf("cannot read Nomad's state: %w", err)}
	}
	bare := slices.DeleteFunc(stored, func(d dir) bool { return !d.onDisk(allocDir) })
	if len(bare) == 0 {
		return nil
	}
	if os.Geteuid() != 0 {
		return []error{errors.New("only root can mount a tmpfs on secrets/ and private/; run as root, or encrypt the disk")}
	}

	ids := allocIDs(bare)
	running, err := Running(ids)
	if err != nil {
		return []error{fmt.Errorf("cannot tell which tasks are running: %w", err)}
	}
	for _, d := range bare {
		// A running task would lose its files, and a container would go on
		// seeing the old directory while Nomad renders into the new.
		if slices.Contains(running, d.allocID) {
			continue
		}
		if err := d.restore(allocDir); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", d, err))
		}
	}
	if len(running) > 0 {
		problems = append(problems, fmt.Errorf(
			"these allocations run with secrets/ on the disk, until the next reboot or `nomad alloc stop`: %s", strings.Join(running, ", ")))
	}
	return problems
}

func allocIDs(dirs []dir) (ids []string) {
	for _, d := range dirs {
		ids = append(ids, d.allocID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
