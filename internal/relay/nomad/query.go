package nomad

import (
	"cmp"
	"context"
	"slices"
	"time"
	"unique"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// maxWait is how long a server lets a query block, and does if told nothing.
const maxWait = 300 * time.Second

// shape is what differs between the calls that templates make.
type shape struct {
	function string // in a template; none for the token check
	argument string // the request's field that the function names
	result   string // the reply's field that holds the answer
}

var queries = map[string]shape{
	// The client checks the task's token before every query.
	"ACL.WhoAmI":     {result: "Identity"},
	methodService:    {"nomadService", "ServiceName", "Services"},
	methodServices:   {"nomadServices", "", "Services"},
	"Variables.Read": {"nomadVar", "Path", "Data"},
	"Variables.List": {"nomadVarList", "Prefix", "Data"},
}

// request is a template's, and a gate.Request.
type request struct {
	*Relay
	shape
	method string
	// body lacks the index, and the token, which is most of it and the same in all of a task's.
	body  rpcwire.Value
	token unique.Handle[string]
	spec  gate.Spec
}

// templateQuery sends a template's query through the gate. An operator's or an
// application's use of the same method is only forwarded.
func (r *Relay) templateQuery(ctx context.Context, method string, body rpcwire.Value, send func(nomadlink.Reply)) {
	owner, isTemplate := r.asker(ctx, body)
	q, use := r.describe(owner, method, body), r.Tasks.TemplatesOf(owner)
	task := r.Tasks.Alloc(owner.AllocID).Task(owner.Task)
	mayAsk := use.MayAsk(q.spec.Label) || q.spec.Shape.Prelude && use.Asks(structs.KindNomad)
	switch last, cached := r.Cache.Get(q.spec.Key); {
	case !isTemplate || !mayAsk:
		if q.spec.Index >= query.OwnIndex {
			body = body.Without("MinQueryIndex") // its task has ended since
		}
		send(nomadlink.NewReply(r.Link.Call(ctx, method, body)))
	case q.spec.Shape.Prelude && body.Get("MinQueryIndex").Uint() > 0 && cached:
		send(nomadlink.Reply{Body: last.Body}) // the servers check the token again with the watch that follows
	case r.Site != nil && r.mergeable(method, body) && task != nil && task.Policy.StaleOK && !task.Policy.Frozen:
		send(nomadlink.NewReply(r.serviceQuery(ctx, serviceAsk{method, body, q.spec.Key})))
	default:
		gate.Park(ctx, r.Gate, q, send)
	}
}

// describe parses a request, once.
func (r *Relay) describe(owner servicecache.Owner, method string, body rpcwire.Value) *request {
	q := &request{Relay: r, shape: queries[method], method: method, token: unique.Make(body.Get("AuthToken").Text())}
	q.body = slices.Clone(body.Without("AuthToken", "MinQueryIndex").Trimmed())
	// The token check depends on the token alone, and never blocks.
	q.spec.Key = servicecache.Key{Owner: owner, Upstream: r.Link.String(), Query: servicecache.Sum(method)}
	q.spec.Shape = query.Shape{HasLeader: true, Prelude: q.function == ""}
	if q.function != "" {
		q.spec.Key.Query, q.spec.Label = digest(method, body), templates.Label(q.function, body.Get(q.argument).Text())
		q.spec.Index = body.Get("MinQueryIndex").Uint()
		q.spec.Shape.Wait = min(cmp.Or(time.Duration(body.Get("MaxQueryTime").Uint()), maxWait), maxWait)
		q.spec.Shape.Common = q.function != "nomadVarList" // which shows each task only what it may see
	}
	return q
}

// Describe implements gate.Request.
func (q *request) Describe() gate.Spec { return q.spec }

// Unavailable implements gate.Request.
func (q *request) Unavailable() nomadlink.Reply { return nomadlink.Reply{Err: q.Link.Unreachable()} }

// FromCache implements gate.Request.
func (*request) FromCache(a servicecache.Answer) (_ nomadlink.Reply, usable bool) {
	if a.Index >= query.OwnIndex {
		a.Body = rpcwire.Value(a.Body).With("Index", rpcwire.Uint(a.Index))
	}
	return nomadlink.Reply{Body: a.Body}, true
}

// Fetch implements gate.Request.
func (q *request) Fetch(ctx context.Context, try gate.Try) (nomadlink.Reply, gate.Result) {
	if try.Unchanged {
		reply := rpcwire.Value(try.Last.Body).With("KnownLeader", rpcwire.Bool(true))
		return nomadlink.Reply{Body: reply}, q.judge(reply, nil)
	}
	body := q.body.With("AuthToken", rpcwire.Text(q.token.Value()))
	switch try.Mode {
	case query.Block:
		body = body.With("MinQueryIndex", rpcwire.Uint(try.Index))
	case query.FromLeader:
		body = body.Without("AllowStale")
	}
	reply, err := q.Link.Call(ctx, q.method, body)
	result := q.judge(reply, err)
	if nomadlink.Unanswered(err) && q.Tasks.Protects(q.spec.Key.Owner) {
		err = q.Link.Unreachable()
	}
	return nomadlink.NewReply(reply, err), result
}

// asker returns the task behind a template's query. Templates use the task's
// default identity and allow stale reads; other callers lack one or the other.
func (r *Relay) asker(ctx context.Context, body rpcwire.Value) (_ servicecache.Owner, isTemplate bool) {
	if !body.Get("AllowStale").Bool() {
		return servicecache.Owner{}, false
	}
	return r.Adopter.NomadHolder(ctx, body.Get("AuthToken").Text())
}

// digest names a query by every field that can change its answer. Empty fields
// are left out, so that answers are still found after an upgrade of Nomad.
func digest(method string, request rpcwire.Value) servicecache.Digest {
	var parts []string
	for name, value := range request.Fields() {
		switch name {
		case "AuthToken", "MinQueryIndex", "MaxQueryTime", "AllowStale", "Forwarded":
		default:
			if !value.Empty() {
				parts = append(parts, name+"="+string(value))
			}
		}
	}
	slices.Sort(parts)
	return servicecache.Sum(append(parts, method)...)
}
