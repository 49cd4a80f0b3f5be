package status

import (
	"cmp"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// query is one thing that a task depends on.
type query struct {
	source  *source
	label   servicecache.Label // with no Func, it is not a template's query
	state   structs.State
	age     time.Duration
	limit   time.Duration
	expires clock.Instant
	trouble gate.Trouble // zero if it has none of its own

	cached, delivered, shared bool
	changed, hidden           int // by the site
	// alike counts the other queries that this one stands for. See foldInto.
	alike int
}

// foldInto lets one of list stand for q too, if it is in the same state. It then
// has the greater age.
func foldInto(list []query, q query) (folded bool) {
	for i := range list {
		if o := &list[i]; o.expires == 0 && q.expires == 0 && o.source == q.source && o.state == q.state && o.cached == q.cached && o.delivered == q.delivered {
			o.alike, o.age, o.trouble = o.alike+1, max(o.age, q.age), earlier(o.trouble, q.trouble)
			return true
		}
	}
	return false
}

// earlier picks the trouble that a task's reason names.
func earlier(a, b gate.Trouble) gate.Trouble {
	if a.Cause == "" || b.Cause != "" && cmp.Or(cmp.Compare(b.Since, a.Since), cmp.Compare(b.Cause, a.Cause)) < 0 {
		return b
	}
	return a
}

// unexplained leaves out the troubles that an upstream's own outage explains.
func (s *snapshot) unexplained(key servicecache.Key, t gate.Trouble) bool {
	from := s.sources[key.Upstream]
	return from != nil && !from.Down() && t.Last >= from.Since
}

// queriesOf returns an owner's cached and blocked queries. Unless they are to be
// shown or are credentials, those that are fresh are left out, and a task's are folded.
func (s *snapshot) queriesOf(owner servicecache.Owner, p policy.Policy, token *tokenState) (queries []query, full bool) {
	blocked, seen := s.blocked[owner], map[servicecache.Key]bool{}
	full = s.Cache.Each(owner, func(e *servicecache.Entry) {
		from := s.sources[e.Key.Upstream]
		if from == nil || e.Label.Func == "" {
			return
		}
		q := query{source: from, label: e.Label, state: structs.StateFresh, expires: e.Expires, cached: true, delivered: e.Delivered}
		if s.withQueries {
			q.changed, q.hidden = s.Merged(e.Key)
		}
		healthy, waiting := from.Healthy, token != nil && token.source == from && token.WaitingSince != 0
		if waiting {
			healthy = min(healthy, token.WaitingSince)
		}
		if from.Down() || waiting || e.Stale() {
			q.state, q.age, q.limit = structs.StateStale, e.Age(s.now, healthy), p.Limit
			q.trouble = s.troubles[e.Key]
		}
		_, held := blocked[e.Key]
		if held {
			seen[e.Key] = true
		}
		switch {
		case !p.Allows(q.age):
			q.state = structs.StateExpired
		case held:
			q.state = structs.StateBlocked
		}
		switch {
		case s.withQueries || q.expires != 0:
		case q.state == structs.StateFresh:
			return
		case owner != servicecache.Owner{} && foldInto(queries, q): // the node's are found by label
			return
		}
		queries = append(queries, q)
	})
	for key, label := range blocked {
		from := s.sources[key.Upstream]
		if seen[key] || from == nil {
			continue
		}
		// A check that is cached but held is past the limit, like the query behind it.
		if _, cached := s.Cache.Get(key); !cached {
			queries = append(queries, query{source: from, label: label, state: structs.StateBlocked, trouble: s.troubles[key]})
		}
	}
	return queries, full
}

type tokenState struct {
	tokens.Token
	source *source
}

func (s *snapshot) tokenOf(owner servicecache.Owner, t *allocrunner.Task) *tokenState {
	if t.Vault == nil || s.Keepers[t.Vault.Cluster] == nil {
		return nil
	}
	keeper := s.Keepers[t.Vault.Cluster]
	token, ok := keeper.Token(owner)
	if !ok {
		return nil
	}
	return &tokenState{token, s.sources[keeper.Monitor.String()]}
}

// tokenLabel stands for the task's Vault token among its queries.
var tokenLabel = servicecache.Label{Func: "(token)"}

func (s *snapshot) tokenQuery(t *tokenState) query {
	q := query{source: t.source, label: tokenLabel, state: structs.StateFresh, expires: t.Expires}
	if t.IsDead() && (t.Expires == 0 || t.Expires > s.now) {
		q.expires = s.now
	}
	if t.WaitingSince != 0 {
		q.state, q.age = structs.StateStale, s.now.Sub(t.WaitingSince)
	} else if t.source.Down() {
		q.state, q.age = structs.StateStale, s.now.Sub(t.source.Healthy)
	}
	return q
}

// remaining is the time to the limit, in seconds, or nil.
func (q query) remaining() *int64 {
	if q.limit == 0 {
		return nil
	}
	return new(seconds(max(q.limit-q.age, 0)))
}

func seconds(d time.Duration) int64 { return int64(d / time.Second) }
