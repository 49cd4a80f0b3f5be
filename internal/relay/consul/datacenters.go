package consul

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// checksDatacenter reports whether a request may be from `datacenters true`. That
// makes a consistent read in each datacenter, and leaves out those that fail.
func (r *Relay) checksDatacenter(label servicecache.Label, query url.Values) bool {
	if label.Func != "services" || !query.Has("consistent") || query.Get("dc") == "" || without(query, "consistent", "dc", "ns", "partition") != "" {
		return false
	}
	return slices.ContainsFunc(r.Tasks.Allocs(), func(a *allocrunner.Alloc) bool {
		return slices.ContainsFunc(a.Tasks, func(t allocrunner.Task) bool {
			return t.Templates.Opaque || slices.ContainsFunc(t.Templates.Calls, func(c templates.Call) bool {
				return strings.HasPrefix(c.Text, "datacenters ") && c.Text != "datacenters false"
			})
		})
	})
}

// checkDatacenter is gate.Resolve for such a check. The failure of another
// datacenter is the answer that the template is after, so the cache stands in only
// while our own Consul is away, and only for those that were last seen to work.
func (r *Relay) checkDatacenter(ctx context.Context, q *gate.Query[*httplink.Reply]) *httplink.Reply {
	if r.Link.View().Down() && !r.Gate.Has(q.Key()) {
		return failure(nil)
	}
	fetch := q.Fetch
	q.Fetch = func(ctx context.Context, mode gate.Mode) (*httplink.Reply, gate.Result) {
		reply, result := fetch(ctx, mode)
		switch {
		case result.Verdict != gate.Failed:
		case !r.Gate.Has(q.Key()):
			result = gate.Result{Verdict: gate.Moot}
		case r.Link.Confirm(ctx).Up() && ctx.Err() == nil:
			result = gate.Result{Verdict: gate.Unstorable}
		}
		return reply, result
	}
	return gate.Resolve(ctx, r.Gate, q)
}
