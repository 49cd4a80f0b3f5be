package status

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// CannotStart says why a running task would not start after a power cut, with the
// upstreams as they are now. It is empty if nothing is known to be in the way.
func (r *Reader) CannotStart(task Task) string {
	var reasons []string
	for _, l := range r.obstacles(task, r.labels(servicecache.Owner{}), r.isDown) {
		if l.in == 0 {
			reasons = append(reasons, l.text())
		}
	}
	return strings.Join(reasons, "; ")
}

// Lacks returns what a task that has ended would need from an upstream that is
// away, in order to start again, and would not find in the cache.
func (r *Reader) Lacks(allocID string, t allocrunner.Task) []string {
	t.State = "pending" // a dead task shares no Consul answers
	lacks := r.gaps(servicecache.Owner{AllocID: allocID, Task: t.Name}, &t, r.labels(servicecache.Owner{})).of(r.isDown)
	s := r.sourcesOnly()
	for _, from := range s.used(&t, nil) {
		if !t.Policy.Allows(s.awayFor(from)) {
			lacks = append(lacks, from.Title()+" within the stale limit")
		}
	}
	return lacks
}

func (r *Reader) isDown(id upstream.ID) bool {
	return slices.ContainsFunc(r.Monitors, func(m *upstream.Monitor) bool { return m.ID == id && m.View().Down() })
}

// startedTask returns the record of a task that a reboot would have to start again, or nil.
func (r *Reader) startedTask(task Task) *allocrunner.Task {
	a := r.Tasks.Alloc(task.AllocID)
	if t := a.Task(task.Task.Task); t != nil && t.Started && !t.Dead() && !a.Stopping {
		return t
	}
	return nil
}

// gapLosses has one loss for each upstream of which a running task lacks something.
func (r *Reader) gapLosses(task Task, shared []servicecache.Label) (all []loss) {
	h := gapInCache
	if task.State == structs.StateDenied {
		h = gapOfDenial // restarting such a task would leave it unable to start
	}
	for _, g := range r.gapsOf(task, shared) {
		if i := slices.IndexFunc(all, func(l loss) bool { return l.from == g.from }); i >= 0 {
			all[i].subject += ", " + g.what
		} else {
			all = append(all, loss{harm: h, subject: g.what, from: g.from})
		}
	}
	return all
}

// obstacles returns what would keep a task from starting after a power cut.
func (r *Reader) obstacles(task Task, shared []servicecache.Label, away func(upstream.ID) bool) (all []loss) {
	t := r.startedTask(task)
	if t == nil {
		return nil
	}
	if l, found := r.cacheObstacle(task, t, r.gapsOf(task, shared).of(away), away); found {
		all = append(all, l)
	}
	w := r.Workloads(task.AllocID)
	if away(upstream.Servers) {
		add := func(h *harm, subject string) {
			all = append(all, loss{harm: h, subject: subject, from: upstream.Servers})
		}
		why, _ := r.Withheld()
		why = cmp.Or(why, r.WouldWithhold())
		switch {
		// Nomad starts a system job with no list, but its templates need stale_reboot too.
		case why != "" && (!w.System || why == notConfirmed && len(task.uses) > 0):
			add(bootWithheld, why)
		case !w.System && r.Node.Limit != 0:
			s := r.sourcesOnly()
			left := r.Node.Limit - s.awayFor(s.sources[upstream.Servers.String()])
			all = append(all, loss{harm: bootTooLate, from: upstream.Servers, in: max(left, 0)})
		}
		if w.CSI {
			add(bootCSI, "")
		}
		// With the servers away, the registry is taken to be away too.
		if image := w.Task(t.Name).Pulls; image != "" {
			add(bootPulls, strconv.Quote(image))
		}
	}
	if cni := r.oldCNI(w, w.Task(t.Name)); cni != nil {
		all = append(all, loss{harm: bootOldCNI, subject: cni.String()})
	}
	for i := range all {
		all[i].boot = all[i].harm != bootTooLate
	}
	return all
}

// cacheObstacle returns the first reason why the cache would not answer the task.
func (r *Reader) cacheObstacle(task Task, t *allocrunner.Task, lacks []string, away func(upstream.ID) bool) (_ loss, found bool) {
	needed := slices.DeleteFunc(slices.Clone(task.uses), func(id upstream.ID) bool { return !away(id) })
	for _, id := range needed {
		if !r.protects(t, id.Kind) || !r.relays(id) {
			return loss{harm: bootUnprotected, from: id}, true
		}
	}
	switch {
	case task.State == structs.StateDenied:
		return loss{harm: bootDenied}, true
	case task.State == structs.StateExpired:
		return loss{harm: bootExpired}, true
	case len(lacks) > 0:
		return loss{harm: bootUncached, subject: strings.Join(lacks, ", ")}, true
	case task.State == structs.StateBlocked:
		return loss{harm: bootBlocked}, true
	}
	return loss{harm: bootVolatile}, len(needed) > 0 && !r.Durable()
}

func (r *Reader) relays(id upstream.ID) bool {
	return slices.ContainsFunc(r.Monitors, func(m *upstream.Monitor) bool { return m.ID == id })
}
