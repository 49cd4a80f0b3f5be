package status

import (
	"slices"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// shared holds the node's Consul queries under each label by which a template
// could name them: exactly, by function alone, and not at all.
type shared map[servicecache.Label][]need

func (s *snapshot) readShared() shared {
	index := shared{}
	for q := range s.eachNeed(servicecache.Owner{}) {
		q.shared = true
		// What a never-started task is waiting for says nothing of the others.
		if q.Held && q.InDoubt && (q.Given || !q.Answered) && q.State == structs.StateBlocked {
			if q.State, q.Held = structs.StateStale, false; !q.Answered {
				continue
			}
		}
		for _, label := range slices.Compact([]servicecache.Label{q.Label, {Func: q.Label.Func}, {}}) {
			index.add(label, q, s.depth != everyQuery)
		}
	}
	return index
}

// add files a query. With fold, the oldest stands for all in the same state:
// every task with a template from a file has all of the node's queries, so
// the work would otherwise grow with the square of the tasks.
func (index shared) add(label servicecache.Label, q need, fold bool) {
	if !fold || !foldInto(index[label], q) {
		index[label] = append(index[label], q)
	}
}

// of returns the queries that could be the task's, each once.
func (index shared) of(t *allocrunner.Task) (queries []need) {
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
