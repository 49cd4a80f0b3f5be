package secretdirs

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// lockWait is short, since only another Nomad can be holding the file.
const lockWait = time.Second

// storedDirs reads Nomad's own state rather than ours, which lacks the
// allocations that were placed without Holdover, and may be lost with its key.
func storedDirs(stateFile string) (dirs []dir, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if damage := recover(); damage != nil { // how bbolt meets a bad page
			err = fmt.Errorf("%v", damage)
		}
	}()
	db, err := bbolt.Open(stateFile, 0, &bbolt.Options{ReadOnly: true, Timeout: lockWait})
	if err != nil {
		return nil, err
	}
	defer db.Close()

	err = db.View(func(tx *bbolt.Tx) error {
		allocs := tx.Bucket([]byte("allocations"))
		if allocs == nil {
			return nil
		}
		return allocs.ForEachBucket(func(id []byte) error {
			entry := rpcwire.Value(allocs.Bucket(id).Get([]byte("alloc")))
			dirs = append(dirs, dirsOf(string(id), entry.Get("Alloc"))...)
			return nil
		})
	})
	return dirs, err
}

// dirsOf finds none in an allocation that is stored without its job. Nomad
// builds that one's directories afresh, mounts included.
func dirsOf(id string, alloc rpcwire.Value) (dirs []dir) {
	for group := range alloc.Get("Job", "TaskGroups").Items() {
		if group.Get("Name").Text() != alloc.Get("TaskGroup").Text() {
			continue
		}
		for task := range group.Get("Tasks").Items() {
			name := task.Get("Name").Text()
			dirs = append(dirs,
				dir{id, name, "secrets", cmp.Or(task.Get("Resources", "SecretsMB").Uint(), defaultSizeMB)},
				dir{id, name, "private", defaultSizeMB})
		}
	}
	return dirs
}
