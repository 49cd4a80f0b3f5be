package status

import (
	"slices"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// shared holds the node's Consul queries under each label by which a template
// could name them: exactly, by function alone, and not at all.
type shared map[servicecache.Label][]query

func (s *snapshot) readShared() shared {
	var node servicecache.Owner
	queries, _ := s.queriesOf(node, s.Node, nil)
	index := make(shared, len(queries))
	for _, q := range queries {
		q.shared = true
		// What a never-started task is waiting for says nothing of the others.
		if q.state == structs.StateBlocked && s.Tasks.Standing(node, q.label).Doubtful {
			if !q.cached {
				continue
			}
			if q.delivered {
				q.state = structs.StateStale
			}
		}
		for _, label := range slices.Compact([]servicecache.Label{q.label, {Func: q.label.Func}, {}}) {
			index.add(label, q, !s.withQueries)
		}
	}
	return index
}

// add files a query. With fold, the oldest stands for all in the same state:
// every task with a template from a file has all of the node's queries, so
// the work would otherwise grow with the square of the tasks.
func (index shared) add(label servicecache.Label, q query, fold bool) {
	if !fold || !foldInto(index[label], q) {
		index[label] = append(index[label], q)
	}
}

// of returns the queries that could be the task's, each once.
func (index shared) of(t *allocrunner.Task) (queries []query) {
	if !t.Started || !t.Shares() || len(index) == 0 {
		return nil
	}
	if t.Templates.Opaque {
		return index[servicecache.Label{}]
	}
	named := map[servicecache.Label]bool{}
	for _, c := range t.Templates.Calls {
		if c.Kind == structs.KindConsul {
			named[servicecache.Label{Func: c.Func, Arg: c.Arg}] = true
		}
	}
	for label := range named {
		if label.Arg == "" || !named[servicecache.Label{Func: label.Func}] {
			queries = append(queries, index[label]...)
		}
	}
	return queries
}
