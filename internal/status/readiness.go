package status

import (
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/templates"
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
		if t := r.startedTask(*out); t == nil || !t.Policy.StaleOK {
			continue
		}
		// A task that is denied, or already cannot start, has a warning with the right remedy.
		told := slices.ContainsFunc(out.Warnings, func(w structs.Warning) bool {
			return taskDenied.is(w) || restartBlocked.is(w) && out.RunState != "running"
		})
		if lacks := r.gapsOf(*out, shared).of(func(upstream.ID) bool { return true }); len(lacks) > 0 && !told {
			out.warn(notCached, strings.Join(lacks, ", "))
		}
		r.warnOfDocker(out, r.Workloads(out.AllocID))
	}
}

// A gap is something that a task needs in order to start, and that is not cached.
type gap struct {
	from upstream.ID
	what string
}

type gaps []gap

// of names the gaps that the upstreams which are away would leave.
func (all gaps) of(away func(upstream.ID) bool) (lacks []string) {
	for _, g := range all {
		if away(g.from) {
			lacks = append(lacks, g.what)
		}
	}
	return lacks
}

// gapsOf returns those of a protected task that has started. shared has the labels of the node's answers.
func (r *Reader) gapsOf(task Task, shared []servicecache.Label) gaps {
	if t := r.startedTask(task); t != nil && t.Policy.StaleOK {
		return r.gaps(ownerOf(task), t, shared)
	}
	return nil
}

func (r *Reader) gaps(owner servicecache.Owner, t *allocrunner.Task, shared []servicecache.Label) (all gaps) {
	cached := r.labels(owner)
	always := func(c templates.Call) bool { return c.Kind == structs.KindConsul && c.Always && !c.Computed }
	use := r.Workloads(owner.AllocID).Task(t.Name).Templates
	if t.Shares() && slices.ContainsFunc(use.Calls, always) {
		cached = append(cached, shared...)
	}
	for _, call := range use.Lacking(cached) {
		from := upstream.ID{Kind: call.Kind, Name: "default"}
		if call.Kind == structs.KindVault && t.Vault != nil {
			from.Name = t.Vault.Cluster
		}
		if r.relays(from) && (call.Kind != structs.KindConsul || !t.Shares() || r.Node.StaleOK) {
			all = append(all, gap{from, call.Text})
		}
	}
	if t.Vault != nil && r.Keepers[t.Vault.Cluster] != nil {
		keeper := r.Keepers[t.Vault.Cluster]
		if token, kept := keeper.Token(owner); !kept || token.Purged {
			all = append(all, gap{keeper.Monitor.ID, "its Vault token"})
		}
	}
	// After a purge, a watch refills the cache at once, and the token check only minutes later.
	if r.LacksTokenCheck(owner) {
		all = append(all, gap{upstream.Servers, "Nomad's check of its token"})
	}
	if !r.Signed(owner.AllocID) {
		all = append(all, gap{upstream.Servers, "its workload identities"})
	}
	return all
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
