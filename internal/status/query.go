package status

import (
	"cmp"
	"iter"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// need is one thing that a task depends on.
type need struct {
	gate.Query // with no Func in its Label, it is not a template's query
	source     *source
	shared     bool
	// alike counts the other queries that this one stands for. See foldInto.
	alike int
}

// foldInto lets one of list stand for q too, if it is in the same state. It then
// has the greater age.
func foldInto(list []need, q need) (folded bool) {
	for i := range list {
		if o := &list[i]; o.plain() && q.plain() && o.source == q.source && o.State == q.State && o.Cached == q.Cached && o.Given == q.Given && o.InDoubt == q.InDoubt {
			o.alike, o.Age, o.Outage = o.alike+1, max(o.Age, q.Age), earlier(o.Outage, q.Outage)
			return true
		}
	}
	return false
}

// plain reports whether nothing needs the query by its name.
func (q need) plain() bool {
	return q.Expires == 0 && q.State != structs.StateDenied && !q.Held && !q.Overridden && !q.ChangeWaits
}

// earlier picks the outage that a task's reason names.
func earlier(a, b query.Outage) query.Outage {
	if a.Cause == "" || b.Cause != "" && cmp.Or(cmp.Compare(b.Since, a.Since), cmp.Compare(b.Cause, a.Cause)) < 0 {
		return b
	}
	return a
}

// eachNeed yields an owner's queries, to a loop that must not use the Gate. Unless they
// are to be shown, plain ones that are fresh are left out.
func (s *snapshot) eachNeed(owner servicecache.Owner) iter.Seq[need] {
	return func(yield func(need) bool) {
		for found := range s.Gate.Queries(owner) {
			q := need{Query: found, source: s.sources[found.Key.Upstream]}
			// A prelude matters only while it keeps its template from asking anything else.
			if q.source == nil || q.Label.Func == "" && !q.Held || s.depth == troubledNeeds && q.plain() && q.State == structs.StateFresh {
				continue
			}
			if !q.Outage.Denied && !q.source.explains(q.Outage) {
				q.Outage.Cause = ""
			}
			if !yield(q) {
				return
			}
		}
	}
}

// needsOf returns a task's own queries, folded unless they are to be shown.
func (s *snapshot) needsOf(owner servicecache.Owner) (needs []need) {
	for q := range s.eachNeed(owner) {
		if s.depth == everyQuery || !foldInto(needs, q) {
			needs = append(needs, q)
		}
	}
	return needs
}

// explains reports whether an outage has a cause of its own, and is not just that of its upstream.
func (from *source) explains(o query.Outage) bool { return !from.Down() && o.Last >= from.Since }

// tokenLabel stands for the task's Vault token among its queries.
var tokenLabel = servicecache.Label{Func: "(token)"}

// tokenOf returns a task's Vault token, as one of its needs too.
func (s *snapshot) tokenOf(owner servicecache.Owner, t *allocrunner.Task) (_ tokens.Token, _ need, ok bool) {
	if t.Vault == nil || s.Keepers[t.Vault.Cluster] == nil {
		return tokens.Token{}, need{}, false
	}
	keeper := s.Keepers[t.Vault.Cluster]
	token, ok := keeper.Token(owner)
	w := keeper.World(owner)
	q := need{Query: gate.Query{Label: tokenLabel, Status: token.Show(w)}, source: s.sources[keeper.Monitor.String()]}
	return token, q, ok
}

// ages reports whether the query's answer is nearing the stale limit, or is past it.
// A denied query has no cached answer left, and an override has no limit.
func (q need) ages() bool {
	return q.State != structs.StateFresh && q.State != structs.StateDenied && !q.Overridden
}

// remaining is the time to the limit, in seconds, or nil.
func (q need) remaining() *int64 {
	if q.Limit == 0 || !q.ages() {
		return nil
	}
	return new(seconds(max(q.Limit-q.Age, 0)))
}

func seconds(d time.Duration) int64 { return int64(d / time.Second) }
