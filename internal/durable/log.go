package durable

import (
	"cmp"
	"encoding/binary"
	"iter"
	"slices"
	"sync/atomic"
)

// Log is an ordered, truncatable list of records in a File of its own.
type Log[T any] struct {
	*File
	table *Table[T]
	last  atomic.Uint64
}

// Entry is a record and its position in a Log.
type Entry[T any] struct {
	Position uint64
	Record   T
}

// OpenLog opens or creates a Log.
func OpenLog[T any](opts Options) *Log[T] {
	f := openFile(opts, openLogStore)
	l := &Log[T]{File: f, table: NewTable[T](f, logTable)}
	if entries := l.Entries(); len(entries) > 0 {
		l.last.Store(entries[len(entries)-1].Position)
	}
	return l
}

// Append adds a record at the end, and returns its position.
func (l *Log[T]) Append(record T) uint64 {
	position := l.last.Add(1)
	l.Replace(position, record)
	return position
}

// Replace rewrites the record at a position.
func (l *Log[T]) Replace(position uint64, record T) { l.table.Set(positionName(position), record) }

// Remove drops the record at a position.
func (l *Log[T]) Remove(position uint64) { l.table.Delete(positionName(position)) }

// Entries returns the records, oldest first.
func (l *Log[T]) Entries() []Entry[T] {
	var entries []Entry[T]
	for name, record := range l.table.All() {
		entries = append(entries, Entry[T]{binary.BigEndian.Uint64([]byte(name)), record})
	}
	slices.SortFunc(entries, func(a, b Entry[T]) int { return cmp.Compare(a.Position, b.Position) })
	return entries
}

func positionName(position uint64) string {
	return string(binary.BigEndian.AppendUint64(nil, position))
}

// runs yields the first and last of each run of consecutive positions, in order.
func runs(positions []uint64) iter.Seq2[uint64, uint64] {
	slices.Sort(positions)
	return func(yield func(first, last uint64) bool) {
		for i := 0; i < len(positions); {
			j := i
			for j+1 < len(positions) && positions[j+1] == positions[j]+1 {
				j++
			}
			if !yield(positions[i], positions[j]) {
				return
			}
			i = j + 1
		}
	}
}
