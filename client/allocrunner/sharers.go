package allocrunner

import (
	"slices"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Sharer is a task that could ask one of the node's Consul queries.
type Sharer struct {
	servicecache.Owner
	*Task
}

// readers are the Sharers of a query, with what they add up to.
type readers struct {
	all []Sharer
	// sum has the Use, the Policy's StaleOK and Exit, and Started, Died and Idle.
	sum query.Asker
	// doubtful are those that may have to get nothing from the cache.
	doubtful []Sharer
}

func (r *readers) add(s Sharer, use query.Use) {
	r.all = append(r.all, s)
	sum := &r.sum
	if s.Policy.StaleOK {
		sum.StaleOK, sum.Exit, sum.Use = true, sum.Exit && s.Policy.Exit, max(sum.Use, use)
		sum.Idle = sum.Idle || s.Started && !s.Runs() && !s.Dead()
	}
	if s.Dead() {
		return
	}
	sum.Started, sum.Died = sum.Started || s.Started && s.Policy.StaleOK, sum.Died || s.Fate != Lives
	if !s.Started || s.Fate == Unconfirmed {
		r.doubtful = append(r.doubtful, s)
	}
}

// sharing finds the Sharers of a query without reading every task's templates for
// each of thousands of queries.
type sharing struct {
	// named has the tasks that name a query in full, and vague those that may ask others too.
	named map[servicecache.Label][]Sharer
	vague []Sharer
	all   []Sharer
	found map[servicecache.Label]*readers
}

// unnamed stands for every argument that no template names, since all have the same Sharers.
const unnamed = "\x00"

// Sharers returns the tasks that could ask one of the node's queries, now or at
// their next start.
func (r *Registry) Sharers(label servicecache.Label) []Sharer {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.readersOf(label).all
}

func (r *Registry) readersOf(label servicecache.Label) *readers {
	r.sharingMu.Lock()
	defer r.sharingMu.Unlock()
	if r.sharing == nil {
		r.sharing = &sharing{named: map[servicecache.Label][]Sharer{}, found: map[servicecache.Label]*readers{}}
		for _, allocs := range []map[string]*Alloc{r.allocs, r.leaving} {
			for _, a := range allocs {
				for i := range a.Tasks {
					if t := &a.Tasks[i]; !t.hasConsulToken() && (!t.Started || !r.allocs[a.ID].gone()) {
						r.sharing.add(Sharer{Owner: servicecache.Owner{AllocID: a.ID, Task: t.Name}, Task: t})
					}
				}
			}
		}
	}
	return r.sharing.of(label)
}

func (a *Alloc) gone() bool { return a == nil || a.Ended }

func (s *sharing) add(task Sharer) {
	vague := task.Templates.Opaque
	for _, c := range task.Templates.Calls {
		label := servicecache.Label{Func: c.Func, Arg: c.Arg}
		switch {
		case c.Kind != structs.KindConsul:
		case c.Arg == "":
			vague = true
		default:
			s.named[label] = append(s.named[label], task)
		}
	}
	if s.all = append(s.all, task); vague {
		s.vague = append(s.vague, task)
	}
}

func (s *sharing) of(label servicecache.Label) *readers {
	if label.Arg != "" && s.named[label] == nil {
		label.Arg = unnamed
	}
	if found := s.found[label]; found != nil {
		return found
	}
	found := &readers{sum: query.Asker{Policy: policy.Policy{Exit: true}}}
	candidates, seen := s.all, map[*Task]bool{}
	if label.Arg != "" {
		candidates = slices.Concat(s.named[label], s.vague)
	}
	for _, c := range candidates {
		if !seen[c.Task] && c.Templates.MayAsk(label) {
			seen[c.Task] = true
			found.add(c, useOf(c.Task, label))
		}
	}
	s.found[label] = found
	return found
}

// AsksAlone reports whether one of the node's queries is kept only for that allocation.
func (r *Registry) AsksAlone(allocID string, label servicecache.Label) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	alone := false
	for _, s := range r.readersOf(label).all {
		if s.AllocID == allocID {
			alone = true
		} else if s.Policy.StaleOK {
			return false
		}
	}
	return alone && len(r.strangers) == 0
}
