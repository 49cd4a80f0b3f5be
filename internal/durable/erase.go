package durable

import (
	"bytes"
	"errors"
	"os"
	"time"

	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

const (
	// eraseAfter lets the writes of some minutes share one wipe. Later writes
	// have reused most of the freed pages by then.
	eraseAfter = 5 * time.Minute

	// manyFreePages is as many as one page of bbolt's free list can name. Every
	// commit writes that list whole.
	manyFreePages = 500
)

var errMostlyFree = errors.New("most of its pages are free")

// Remove deletes a File that is not open, and every copy of it.
func Remove(path string) error { return errors.Join(rundir.Remove(path), removeCopies(path)) }

func removeCopies(path string) (err error) {
	for _, other := range append(oldCopies(path), behindPath(path)) {
		err = errors.Join(err, rundir.Remove(other))
	}
	return err
}

// wipe leaves nothing on the disk but the present records.
func (w *writer) wipe() error {
	switch {
	case w.behind:
		// It still has what memory has deleted. Empty, it tells a later start of the loss.
		w.release()
		w.behind = false
		return os.Truncate(behindPath(w.opts.Path), 0)
	case w.failed:
		return w.discard()
	case w.store == nil || !w.wipeInPlace():
		w.release()
		if err := w.flush(); err != nil { // to a new file, which has no free pages
			return err
		}
	}
	return removeCopies(w.opts.Path)
}

// wipeInPlace reports whether the file is wiped and attached.
func (w *writer) wipeInPlace() bool {
	// raft-boltdb does not show its pages, so the file is opened again for them.
	w.release()
	err := guard(func() error {
		if err := w.zeroFreePages(); err != nil {
			return err
		}
		return w.attach(w.opts.Path)
	})
	return err == nil
}

// zeroFreePages overwrites the pages that bbolt does not use, unless the file
// is mostly such pages and had better be replaced.
func (w *writer) zeroFreePages() error {
	db, err := bbolt.Open(w.opts.Path, 0o600, boltOptions(w.openHandle))
	if err != nil {
		return err
	}
	w.store = boltStore{db}
	defer w.release()
	info, err := w.handle.Stat()
	if err != nil {
		return err
	}
	size := db.Info().PageSize
	pages := int(info.Size()) / size

	var unused []int
	var listed, used int
	err = db.View(func(tx *bbolt.Tx) error {
		const metaPages = 2
		for id := metaPages; id < pages; id++ {
			switch page, err := tx.Page(id); {
			case err != nil:
				return err
			case page == nil: // past the end, where a commit that failed may have written
				unused = append(unused, id)
			case page.Type == "free":
				unused, listed = append(unused, id), listed+1
			default:
				id, used = id+page.OverflowCount, used+1+page.OverflowCount
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if listed > max(used, manyFreePages) {
		return errMostlyFree
	}
	return zeroPages(w.handle, size, unused)
}

// zeroPages writes only to the pages that are not zero already.
func zeroPages(file *os.File, size int, ids []int) error {
	// A killed run's last commit may be in the page cache alone, and the commit
	// before it still needs these pages.
	if err := file.Sync(); err != nil {
		return err
	}
	page, zeros := make([]byte, size), make([]byte, size)
	for _, id := range ids {
		at := int64(id) * int64(size)
		_, err := file.ReadAt(page, at)
		if err == nil && !bytes.Equal(page, zeros) {
			_, err = file.WriteAt(zeros, at)
		}
		if err != nil {
			return err
		}
	}
	return file.Sync()
}
