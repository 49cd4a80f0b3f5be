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

func (q *request) checksDatacenter() bool {
	return q.spec.Label.Func == "datacenters" && q.spec.Label.Arg != ""
}

// isOthersFailure reports whether a check has failed for the other datacenter's sake,
// which is the answer that the template is after. The cache stands in only while our own
// Consul is away, and only for those that were last seen to work.
func (q *request) isOthersFailure(ctx context.Context, try gate.Try) bool {
	return try.Last.Status == 0 || q.Link.Confirm(ctx).Up() && ctx.Err() == nil
}
