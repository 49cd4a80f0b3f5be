package privatedir

import (
	"fmt"
	"os"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

// sealerFor picks the key for a new file. A file on the disk outlasts a power cut, so
// its key must not. An empty file has nothing to give away.
func (d *Dirs) sealerFor(content []byte, inMemory bool) (*seal.Sealer, error) {
	if inMemory || len(content) == 0 || d.BootKey == nil {
		return d.Sealer, nil
	}
	return d.BootKey.Make()
}

// unseal reports a file as outdated if only a former key opens it.
func (d *Dirs) unseal(task servicecache.Owner, name string, sealed []byte) (content []byte, outdated bool, _ error) {
	current := []*seal.Sealer{d.Sealer}
	if d.BootKey != nil {
		current = append(current, d.BootKey.Find())
	}
	for i, sealer := range append(current, d.Former...) {
		if sealer == nil {
			continue
		}
		if content, err := sealer.Open(d.place(task, name), sealed); err == nil {
			return content, i >= len(current), nil
		}
	}
	return nil, false, os.ErrInvalid
}

func (d *Dirs) place(task servicecache.Owner, name string) []byte {
	return fmt.Appendf(nil, "private %q %q %q %q", d.BootID, task.AllocID, task.Task, name)
}
