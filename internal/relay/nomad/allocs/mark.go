package allocs

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// A mark is a key of node meta that only a Nomad behind Holdover keeps.
//
// Nomad's state holds it as a key that an operator has unset. When Nomad starts,
// and before it restores any task, it deletes each such entry for good, unless its
// configuration sets the key. Only our overlay does. Being unset, the key never
// reaches the servers.
type mark string

const (
	markPrefix = "holdover_run_"
	metaBucket = "nodemeta"
)

var metaKey = []byte("meta")

func newMark() mark { return mark(markPrefix + strings.ToLower(rand.Text()[:12])) }

// mark returns "" if the state has none.
func (f stateFile) mark() (found mark, err error) {
	err = f.viewBucket(metaBucket, func(bucket *bbolt.Bucket) error {
		found = markIn(bucket.Get(metaKey))
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return found, err
}

// replaceMark fails unless the state has the old mark.
func (f stateFile) replaceMark(old, next mark) error {
	return f.update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucketIfNotExists([]byte(metaBucket))
		if err != nil {
			return err
		}
		meta := rpcwire.Value(bucket.Get(metaKey))
		if markIn(meta) != old {
			return errors.New("another Nomad has used the state meanwhile")
		}
		return bucket.Put(metaKey, meta.Without(string(old)).With(string(next), rpcwire.Nil))
	})
}

func markIn(meta rpcwire.Value) mark {
	for key, value := range meta.Fields() {
		if strings.HasPrefix(key, markPrefix) && value.Absent() {
			return mark(key)
		}
	}
	return ""
}
