package status

import (
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/workload"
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
		if gaps := r.uncached(ownerOf(*out), t, shared, func(structs.Kind) bool { return true }); len(gaps) > 0 {
			out.warn(notCached, strings.Join(gaps, ", "))
		}
		r.warnOfDocker(out, r.Workloads(out.AllocID))
	}
}

// uncached returns what a task would lack, of the kinds of upstream that are away.
func (r *Reader) uncached(owner servicecache.Owner, t *allocrunner.Task, shared []servicecache.Label, away func(structs.Kind) bool) (gaps []string) {
	cached := r.labels(owner)
	if t.Shares() && (t.Templates.Opaque || t.Templates.Asks(structs.KindConsul)) {
		cached = append(cached, shared...)
	}
	for _, call := range r.Workloads(owner.AllocID).Task(t.Name).Templates.Lacking(cached) {
		relayed := slices.ContainsFunc(r.Monitors, func(m *upstream.Monitor) bool { return m.Kind == call.Kind })
		if relayed && away(call.Kind) && (call.Kind != structs.KindConsul || !t.Shares() || r.Node.StaleOK) {
			gaps = append(gaps, call.Text)
		}
	}
	if t.Vault != nil && r.Keepers[t.Vault.Cluster] != nil && away(structs.KindVault) {
		if token, kept := r.Keepers[t.Vault.Cluster].Token(owner); !kept || token.Purged {
			gaps = append(gaps, "its Vault token")
		}
	}
	if !r.Signed(owner.AllocID) && away(structs.KindNomad) {
		gaps = append(gaps, "its identities")
	}
	return gaps
}

// repairingCNI is the first version with which Nomad sets a network up again.
var repairingCNI = version.Must(version.NewVersion("1.3.0"))

// warnOfDocker is for what is Nomad's, and cannot be mended from outside.
func (r *Reader) warnOfDocker(out *Task, w workload.Workload) {
	task := w.Task(out.Task.Task)
	switch {
	case task.Driver != workload.Docker:
		return
	case task.Pulls != "":
		out.warn(imagePulled, task.Pulls)
	case !r.KeepsImages:
		out.warn(imageCollected)
	}
	if cni := r.oldCNI(w, task); cni != nil {
		out.warn(cniTooOld, cni)
	}
}

// oldCNI returns the plugins' version, if it leaves the task with no network after a reboot.
func (r *Reader) oldCNI(w workload.Workload, task workload.Task) *version.Version {
	cni, err := version.NewSemver(r.Attribute("plugins.cni.version.bridge"))
	if task.Driver != workload.Docker || !w.Bridge || err != nil || !cni.LessThan(repairingCNI) {
		return nil
	}
	return cni
}

func (r *Reader) labels(owner servicecache.Owner) (labels []servicecache.Label) {
	r.Cache.Each(owner, func(e servicecache.Entry) {
		if !e.Private {
			labels = append(labels, e.Label)
		}
	})
	return labels
}
