package jobcheck

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// Fixed is what Fix did to a job.
type Fixed struct {
	Job    *Job     // as it is now
	Groups []string // those that were given a lost_after
	Left   []error  // why others were not
}

// Fix writes a lost_after that outlasts the outage into each group of a job's
// file that has none. The file changes only if Nomad reads the result as meant.
func (l Loader) Fix(ctx context.Context, job *Job, outage time.Duration) (Fixed, error) {
	fixed := Fixed{Job: job}
	text := plaintext.Decode(job.text)
	for _, group := range job.spec.TaskGroups {
		if !lacksLostAfter(group) {
			continue
		}
		edited, err := []byte(nil), errors.New("-fix writes only to HCL files")
		if job.file != "" && !isJSON(job.file, text) {
			edited, err = addLostAfter(text, group, outage)
		}
		if err != nil {
			fixed.Left = append(fixed.Left, fmt.Errorf("group %q is left as it is: %w", *group.Name, err))
			continue
		}
		text, fixed.Groups = edited, append(fixed.Groups, *group.Name)
	}
	if len(fixed.Groups) == 0 {
		return fixed, nil
	}

	var err error
	if fixed.Job, err = l.save(ctx, job, plaintext.EncodeLike(job.text, text), fixed.Groups); err != nil {
		return Fixed{}, fmt.Errorf("%s is unchanged: %w", job.file, err)
	}
	return fixed, nil
}

func lacksLostAfter(group *api.TaskGroup) bool {
	disconnect := value(group.Disconnect)
	return value(disconnect.LostAfter) <= 0 && value(disconnect.StopOnClientAfter) <= 0
}

// save checks a job's new text, in which groups were edited, and writes it.
func (l Loader) save(ctx context.Context, job *Job, text []byte, groups []string) (*Job, error) {
	if !bytes.Equal(plaintext.EncodeLike(job.text, plaintext.Decode(job.text)), job.text) {
		return nil, errors.New("it has bytes that are not valid in its encoding, and those would be lost")
	}
	edited, err := l.parse(ctx, job.input, text)
	if err != nil {
		return nil, fmt.Errorf("the edited job is not valid, so add the disconnect block by hand: %w", err)
	}
	for _, group := range edited.spec.TaskGroups {
		if slices.Contains(groups, *group.Name) && lacksLostAfter(group) {
			return nil, fmt.Errorf("the edit had no effect on group %q, so add its disconnect block by hand", *group.Name)
		}
	}
	edited.file = job.file
	return edited, replaceFile(job.file, job.text, text)
}

// replaceFile swaps old for text in one step. It keeps the mode, the owner if it
// may, and any symbolic link to the file.
func replaceFile(name string, old, text []byte) error {
	path, err := filepath.EvalSymlinks(name)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(info.Mode().Perm()))
	if err != nil {
		return err
	}
	defer func() { _ = pending.Cleanup() }() // it does nothing once the file is replaced
	owner := info.Sys().(*syscall.Stat_t)
	_ = pending.Chown(int(owner.Uid), int(owner.Gid)) // only root may give a file away
	if _, err := pending.Write(text); err != nil {
		return err
	}
	if now, err := os.ReadFile(path); err != nil || !bytes.Equal(now, old) {
		return errors.Join(errors.New("something else wrote to it meanwhile; run this again"), err)
	}
	return pending.CloseAtomicallyReplace()
}
