package nomad

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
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

// templateQuery sends a template's query through the gate. An operator's or an
// application's use of the same method is only forwarded.
func (r *Relay) templateQuery(method string, shape shape) Handler {
	return func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
		owner, isTemplate := r.asker(ctx, request)
		task := r.Tasks.Alloc(owner.AllocID).Task(owner.Task)
		if r.Site != nil && r.mergeable(method, request) && isTemplate && task != nil && task.Policy.StaleOK && !task.Policy.Frozen {
			key := servicecache.Key{Owner: owner, Upstream: r.Link.String(), Query: digest(method, request)}
			return r.serviceQuery(ctx, serviceAsk{method, request, key})
		}
		if request.Get("MinQueryIndex").Uint() >= ownIndex {
			request = request.Without("MinQueryIndex") // its task has ended since
		}
		if !isTemplate {
			return r.Link.Call(ctx, method, request)
		}
		reply := gate.Resolve(ctx, r.Gate, r.query(owner, method, shape, request))
		return reply.Body, reply.Err
	}
}

func (r *Relay) query(owner servicecache.Owner, method string, shape shape, request rpcwire.Value) *gate.Query[nomadlink.Reply] {
	q := &gate.Query[nomadlink.Reply]{
		Upstream:  r.Link.Monitor,
		Owner:     owner,
		Digest:    servicecache.Sum(method), // the token check depends on the token alone, and never blocks
		HasLeader: true,
		Harmless:  true,
		Fetch: func(ctx context.Context, mode gate.Mode) (nomadlink.Reply, gate.Result) {
			body, err := r.Link.Call(ctx, method, inMode(request, mode))
			result := shape.judge(body, err)
			if nomadlink.Unanswered(err) && r.Tasks.Protects(owner) {
				err = r.Link.Unreachable()
			}
			return nomadlink.NewReply(body, err), result
		},
		Replay:  func(a servicecache.Answer) (nomadlink.Reply, bool) { return nomadlink.Reply{Body: a.Body}, true },
		Failure: func() nomadlink.Reply { return nomadlink.Reply{Err: r.Link.Unreachable()} },
	}
	if shape.function == "" {
		return q
	}
	q.Digest = digest(method, request)
	q.Label = templates.Label(shape.function, request.Get(shape.argument).Text())
	if q.MinIndex = request.Get("MinQueryIndex").Uint(); q.MinIndex > 0 {
		q.Wait = min(cmp.Or(time.Duration(request.Get("MaxQueryTime").Uint()), maxWait), maxWait)
	}
	return q
}

// asker returns the task behind a template's query. Templates use the task's
// default identity and allow stale reads; other callers lack one or the other.
func (r *Relay) asker(ctx context.Context, request rpcwire.Value) (_ servicecache.Owner, isTemplate bool) {
	if !request.Get("AllowStale").Bool() {
		return servicecache.Owner{}, false
	}
	return r.Adopter.NomadHolder(ctx, request.Get("AuthToken").Text())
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

func inMode(request rpcwire.Value, mode gate.Mode) rpcwire.Value {
	switch mode {
	case gate.Immediate, gate.Beside:
		return request.Without("MinQueryIndex")
	case gate.FromLeader:
		return request.Without("MinQueryIndex", "AllowStale")
	}
	return request
}
