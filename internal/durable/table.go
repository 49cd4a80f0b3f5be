package durable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-msgpack/v2/codec"
)

// Table is a set of named records of one type in a File.
type Table[T any] struct {
	*File
	name string
	rows map[string]any
}

// NewTable claims the table of that name. T's exported fields are part of the
// storage format.
func NewTable[T any](f *File, table Name) *Table[T] {
	name := string(table)
	f.mu.Lock()
	if f.tables[name] == nil {
		f.tables[name] = map[string]any{}
	}
	t := &Table[T]{File: f, name: name, rows: f.tables[name]}
	unreadable := 0
	decoder := codec.NewDecoderBytes(nil, handle)
	for row, value := range t.rows {
		body, ok := value.(encoded)
		if !ok {
			continue
		}
		var record T
		decoder.ResetBytes(body)
		if decoder.Decode(&record) == nil {
			t.rows[row] = record
		} else {
			delete(t.rows, row)
			f.markLocked(rowID{name, row}, false)
			unreadable++
		}
	}
	f.mu.Unlock()
	if unreadable > 0 {
		f.reportLoss(fmt.Sprintf("%d records of %s could not be read", unreadable, name))
	}
	return t
}

// DropUnclaimed deletes the tables with one of these prefixes that no Table has
// claimed. Other unclaimed tables stay, since a later version may own them.
func (f *File) DropUnclaimed(prefixes ...Name) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for table, rows := range f.tables {
		if !slices.ContainsFunc(prefixes, func(prefix Name) bool { return strings.HasPrefix(table, string(prefix)) }) {
			continue
		}
		for name, row := range rows {
			if _, unclaimed := row.(encoded); unclaimed {
				delete(rows, name)
				f.markLocked(rowID{table, name}, true)
			}
		}
	}
}

// Get returns one record.
func (t *Table[T]) Get(name string) (T, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	record, ok := t.rows[name].(T)
	return record, ok
}

// All returns a copy of the table.
func (t *Table[T]) All() map[string]T {
	t.mu.Lock()
	defer t.mu.Unlock()
	all := make(map[string]T, len(t.rows))
	for name, record := range t.rows {
		all[name] = record.(T)
	}
	return all
}

// Set stores a record and starts writing it. Sync waits for that.
func (t *Table[T]) Set(name string, record T) { t.set(name, record, true) }

// SetLater stores a record that goes to disk with the next batch, so that it
// costs no write of its own.
func (t *Table[T]) SetLater(name string, record T) { t.set(name, record, false) }

func (t *Table[T]) set(name string, record T, urgent bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows[name] = record
	t.markLocked(rowID{t.name, name}, urgent)
}

// Refresh replaces a record by one that is as good, without writing it.
func (t *Table[T]) Refresh(name string, record T) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows[name] = record
}

// Delete removes records, in one batch.
func (t *Table[T]) Delete(names ...string) { t.delete(names, true) }

// DeleteLater is to Delete what SetLater is to Set.
func (t *Table[T]) DeleteLater(names ...string) { t.delete(names, false) }

// Keep deletes every record that keep does not want.
func (t *Table[T]) Keep(keep func(name string, record T) bool) {
	for name, record := range t.All() {
		if !keep(name, record) {
			t.Delete(name)
		}
	}
}

func (t *Table[T]) delete(names []string, urgent bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, name := range names {
		if _, ok := t.rows[name]; ok {
			delete(t.rows, name)
			t.markLocked(rowID{t.name, name}, urgent)
		}
	}
}
