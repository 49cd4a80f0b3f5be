package status

import (
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// WarnOfGaps adds a warning to each running task that lacks something which it
// would need to start again offline. That is worth knowing while the link is up,
// when it can still be mended. It is apart from Read, which runs every second.
func (r *Reader) WarnOfGaps(tasks []Task) {
	shared := r.labels(servicecache.Owner{})
	for i := range tasks {
		out := &tasks[i]
		t := r.Tasks.Alloc(out.AllocID).Task(out.Task.Task)
		if t == nil || !t.Policy.StaleOK || !t.Started || t.Dead() {
			continue
		}
		owner := ownerOf(*out)
		cached := r.labels(owner)
		if t.Shares() && (t.Templates.Opaque || t.Templates.Asks(structs.KindConsul)) {
			cached = append(cached, shared...)
		}
		var gaps []string
		for _, call := range r.Workloads(owner.AllocID).Task(t.Name).Templates.Lacking(cached) {
			relayed := slices.ContainsFunc(r.Monitors, func(m *upstream.Monitor) bool { return m.Kind == call.Kind })
			if relayed && (call.Kind != structs.KindConsul || !t.Shares() || r.Node.StaleOK) {
				gaps = append(gaps, call.Text)
			}
		}
		if t.Vault != nil && r.Keepers[t.Vault.Cluster] != nil {
			if token, kept := r.Keepers[t.Vault.Cluster].Token(owner); !kept || token.Purged {
				gaps = append(gaps, "its Vault token")
			}
		}
		if !r.Signed(owner.AllocID) {
			gaps = append(gaps, "its identities")
		}
		if len(gaps) > 0 {
			out.warn(notCached, strings.Join(gaps, ", "))
		}
	}
}

func (r *Reader) labels(owner servicecache.Owner) (labels []servicecache.Label) {
	r.Cache.Each(owner, func(e *servicecache.Entry) { labels = append(labels, e.Label) })
	return labels
}
