package gate

import (
	"slices"

	"github.com/nomad-holdover/holdover/internal/query"
)

// byID holds a record's waiters or its tries. There is seldom more than one, and the
// smallest map has room for eight.
type byID[T any] []identified[T]

type identified[T any] struct {
	id    query.ID
	value T
}

func (s *byID[T]) put(id query.ID, value T) { *s = append(*s, identified[T]{id, value}) }

func (s *byID[T]) get(id query.ID) (value T, ok bool) {
	i := s.index(id)
	if i >= 0 {
		value = (*s)[i].value
	}
	return value, i >= 0
}

func (s *byID[T]) take(id query.ID) (value T, ok bool) {
	i := s.index(id)
	if i >= 0 {
		value = (*s)[i].value
		*s = slices.Delete(*s, i, i+1)
	}
	return value, i >= 0
}

func (s *byID[T]) index(id query.ID) int {
	return slices.IndexFunc(*s, func(e identified[T]) bool { return e.id == id })
}
