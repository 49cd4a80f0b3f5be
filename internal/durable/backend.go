package durable

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

// backend is a database of sealed records.
type backend interface {
	key(*seal.Sealer, rowID) []byte
	header() []byte
	setHeader([]byte) error
	each(func(change) error) error
	write([]change) error
	Close() error
}

type openFunc = func(string, int, os.FileMode) (*os.File, error)

type opener func(path string, open openFunc) (backend, error)

var headerName = []byte("holdover-format")

func boltOptions(open openFunc) *bbolt.Options {
	return &bbolt.Options{Timeout: time.Second, OpenFile: open, FreelistType: bbolt.FreelistMapType}
}

// boltStore keeps each table in a bucket, under keyed hashes of its names.
//
// bbolt rewrites a whole leaf for a change to any key in it, and a leaf has at
// least two keys however large they are. So a large record gets a bucket of its
// own, where it is the only key.
type boltStore struct{ *bbolt.DB }

// largeRecord is the size from which bbolt gives a bucket its own pages.
const largeRecord = 1 << 10

func openBolt(path string, open openFunc) (backend, error) {
	db, err := bbolt.Open(path, 0o600, boltOptions(open))
	if err != nil {
		return nil, err
	}
	db.AllocSize = 1 << 20 // grow in small steps, for small disks
	return boltStore{db}, nil
}

func (boltStore) key(s *seal.Sealer, id rowID) []byte { return s.Hide(id.table + "/" + id.name) }

func (b boltStore) header() (header []byte) {
	_ = b.View(func(tx *bbolt.Tx) error {
		if bucket := tx.Bucket(headerName); bucket != nil {
			header = bytes.Clone(bucket.Get(headerName))
		}
		return nil
	})
	return header
}

func (b boltStore) setHeader(header []byte) error {
	return b.write([]change{{table: string(headerName), key: headerName, sealed: header}})
}

func (b boltStore) each(visit func(change) error) error {
	return b.View(func(tx *bbolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bbolt.Bucket) error {
			if bytes.Equal(name, headerName) {
				return nil
			}
			table := string(name)
			return bucket.ForEach(func(key, sealed []byte) error {
				if own := bucket.Bucket(key); own != nil {
					sealed = own.Get(key)
				}
				return visit(change{table, key, sealed})
			})
		})
	})
}

func (b boltStore) write(changes []change) error {
	return b.Update(func(tx *bbolt.Tx) error {
		for _, c := range changes {
			bucket, err := tx.CreateBucketIfNotExists([]byte(c.table))
			if err == nil {
				err = apply(bucket, c)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func apply(bucket *bbolt.Bucket, c change) (err error) {
	if bucket.Bucket(c.key) != nil {
		err = bucket.DeleteBucket(c.key)
	} else {
		err = bucket.Delete(c.key)
	}
	if err != nil || c.sealed == nil {
		return err
	}
	if len(c.sealed) > largeRecord {
		if bucket, err = bucket.CreateBucket(c.key); err != nil {
			return err
		}
	}
	return bucket.Put(c.key, c.sealed)
}

// logStore keeps one table whose names are big-endian positions.
type logStore struct{ *raftboltdb.BoltStore }

func openLogStore(path string, open openFunc) (backend, error) {
	store, err := raftboltdb.New(raftboltdb.Options{Path: path, BoltOptions: boltOptions(open), MsgpackUseNewTimeFormat: true})
	if err != nil {
		return nil, err
	}
	return logStore{store}, nil
}

func (logStore) key(_ *seal.Sealer, id rowID) []byte { return []byte(id.name) }

func (l logStore) header() []byte {
	header, _ := l.Get(headerName)
	return header
}

func (l logStore) setHeader(header []byte) error { return l.Set(headerName, header) }

// maxLogSpan keeps a damaged position from sending each on an endless walk.
const maxLogSpan = 1 << 24

func (l logStore) each(visit func(change) error) error {
	first, err1 := l.FirstIndex()
	last, err2 := l.LastIndex()
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	if last-first > maxLogSpan {
		return errDamaged
	}
	for i := first; i-first <= last-first; i++ {
		var entry raft.Log
		err := l.GetLog(i, &entry)
		if err == nil {
			err = visit(change{logTable, []byte(positionName(i)), entry.Data})
		}
		if err != nil && !errors.Is(err, raft.ErrLogNotFound) {
			return err
		}
	}
	return nil
}

// write adds before it removes, and removes oldest first. Each step is its own
// transaction, and in this order a crash never leaves an entry without the one
// that superseded it.
func (l logStore) write(changes []change) error {
	var entries []*raft.Log
	var removed []uint64
	for _, c := range changes {
		if i := binary.BigEndian.Uint64(c.key); c.sealed == nil {
			removed = append(removed, i)
		} else {
			entries = append(entries, &raft.Log{Index: i, Data: c.sealed})
		}
	}
	if len(entries) > 0 {
		if err := l.StoreLogs(entries); err != nil {
			return err
		}
	}
	for first, last := range runs(removed) {
		if err := l.DeleteRange(first, last); err != nil {
			return err
		}
	}
	return nil
}
