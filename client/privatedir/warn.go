package privatedir

import (
	"maps"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/servicecache"
)

// logFailure warns once for each task, since a task's writes tend to fail alike. A
// task with no directory has yet to start or has gone, and so loses nothing.
func (d *Dirs) logFailure(task servicecache.Owner, err error) {
	gone := func(task servicecache.Owner, _ bool) bool {
		_, err := os.Lstat(filepath.Join(d.AllocDir, task.AllocID, task.Task))
		return os.IsNotExist(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	level := hclog.Debug
	if !d.warned[task] && !gone(task, false) {
		if maps.DeleteFunc(d.warned, gone); d.warned == nil {
			d.warned = map[servicecache.Owner]bool{}
		}
		level, d.warned[task] = hclog.Warn, true
	}
	d.Log.Log(level, "cannot write to a task's private directory, so its templates may have to wait for their upstreams after an agent restart",
		"alloc_id", task.AllocID, "task", task.Task, "error", err)
}
