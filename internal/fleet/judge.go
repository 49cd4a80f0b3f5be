package fleet

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var eventStates = map[string]structs.NodeState{
	structs.EventFresh:   structs.NodeFresh,
	structs.EventStale:   structs.NodeStale,
	structs.EventExpired: structs.NodeExpired,
	structs.EventBlocked: structs.NodeBlocked,
	structs.EventDenied:  structs.NodeDenied,
}

var awayCauses = map[string]string{
	api.NodeStatusDisconnected: "Missed its heartbeats",
	api.NodeStatusDown:         "Missed its heartbeats; the servers have given up its allocations",
	api.NodeStatusInit:         "Registered, and not yet ready",
}

// A verdict is a node, as far as it has been judged.
type verdict struct{ structs.Node }

func judge(node *api.Node, k knowledge) structs.Node {
	allocs := k.allocs[node.ID]
	v := verdict{structs.Node{
		ID: node.ID, Name: node.Name, State: structs.NodeFresh, Version: node.Meta[structs.NodeMetaVersion],
		Status: node.Status, Datacenter: node.Datacenter, NodePool: node.NodePool, NodeClass: node.NodeClass, Meta: node.Meta,
	}}
	if node.StatusUpdatedAt != 0 {
		v.Since = time.Unix(node.StatusUpdatedAt, 0).UTC()
	}

	if v.Version == "" {
		// Any events are left over from before it went back to stock Nomad.
		v.State, v.Cause = structs.NodeUnprotected, "No Holdover"
	} else {
		v.hearTasks(node, allocs)
	}
	if node.Status != api.NodeStatusReady {
		v.away(node, allocs, k)
	}
	v.warnOfLostAfter(allocs, k)
	v.markControls(node, allocs, time.Now())
	return v.Node
}

// A report is the last that Holdover said of a task.
type report struct {
	state                structs.NodeState
	since, limitAt       time.Time
	cause, allocID, task string
}

func (v *verdict) hearTasks(node *api.Node, allocs []alloc) {
	var troubled []report
	for _, a := range allocs {
		for _, r := range a.reports(node) {
			if r.state != structs.NodeFresh {
				troubled = append(troubled, r)
				v.limit(structs.LimitStale, r.limitAt)
			} else if r.since.After(v.Since) {
				v.Since = r.since
			}
		}
	}
	if len(troubled) > 0 {
		r := slices.MinFunc(troubled, func(a, b report) int {
			return cmp.Or(worstFirst(a.state, b.state), a.since.Compare(b.since), cmp.Compare(a.allocID, b.allocID), cmp.Compare(a.task, b.task))
		})
		v.State, v.Since, v.Cause, v.AllocID, v.Task = r.state, r.since, r.cause, r.allocID, r.task
	}
}

// reports reads each live task's last event of ours. Nomad keeps ten events, but
// it is the client that drops the others, and Holdover adds its own after that.
func (a alloc) reports(node *api.Node) (reports []report) {
	// An allocation that waits for Vault has no tasks yet, so the node has its event.
	if len(a.TaskStates) == 0 {
		for _, e := range slices.Backward(node.Events) {
			if e.Subsystem == "Holdover" && strings.HasPrefix(e.Message, "Allocation "+a.ID[:min(len(a.ID), 8)]+" ") {
				return []report{{state: structs.NodeBlocked, since: e.Timestamp.UTC().Truncate(time.Second), cause: e.Message, allocID: a.ID}}
			}
		}
	}
	for name, task := range a.TaskStates {
		for _, e := range slices.Backward(task.Events) {
			if state, ours := eventStates[e.Type]; ours && task.State != "dead" {
				since := cmp.Or(e.detail(structs.DetailSince), time.Unix(0, e.Time).UTC().Truncate(time.Second))
				r := report{state: state, since: since, limitAt: e.detail(structs.DetailLimitAt), cause: e.Message, allocID: a.ID, task: name}
				if state == structs.NodeExpired {
					r.limitAt = since
				}
				reports = append(reports, r)
				break
			}
		}
	}
	return reports
}

// detail is zero if the event lacks it.
func (e taskEvent) detail(key string) time.Time {
	at, _ := time.Parse(time.RFC3339, e.Details[key])
	return at.UTC()
}

// away judges a node that can tell the servers nothing. Its limits are counted
// from when they missed it.
func (v *verdict) away(node *api.Node, allocs []alloc, k knowledge) {
	v.State, v.Since, v.AllocID, v.Task = structs.NodeDisconnected, missedAt(node, k.states[node.ID]), "", ""
	v.Cause = cmp.Or(awayCauses[node.Status], "Its status is "+node.Status)
	if v.Version == "" {
		v.Cause += "; no Holdover"
	}
	if node.Status == api.NodeStatusInit {
		return
	}

	limitBy := func(p policy.Policy) {
		if v.Version != "" && p.StaleOK && p.Limit > 0 {
			v.limit(structs.LimitStale, v.Since.Add(p.Limit))
		}
	}
	nodePolicy := policyOf(node)
	if len(allocs) == 0 {
		limitBy(nodePolicy) // allocations that the servers have collected may well be running still
	}
	for _, a := range allocs {
		job, group := k.groupOf(a)
		if group == nil {
			continue
		}
		if a.wanted() {
			v.limit(structs.LimitLostAfter, v.Since.Add(lostAfter(group)))
		}
		for _, task := range group.Tasks {
			if a.TaskStates[task.Name].State != "dead" && (len(task.Templates) > 0 || task.Vault != nil) {
				meta := map[string]string{}
				for _, level := range []map[string]string{job.Meta, group.Meta, task.Meta} {
					maps.Copy(meta, level)
				}
				taskPolicy, _ := nodePolicy.Override(meta) // the node warns of bad values
				limitBy(taskPolicy)
			}
		}
	}
}

func policyOf(node *api.Node) policy.Policy {
	seconds, _ := strconv.ParseInt(node.Meta[structs.NodeMetaStaleLimit], 10, 64) // zero for no limit
	return policy.Policy{StaleOK: node.Meta[structs.NodeMetaStaleOK] == "true", Limit: time.Duration(seconds) * time.Second}
}

// limit keeps whatever runs out first.
func (v *verdict) limit(what structs.Limit, at time.Time) {
	if order := soonestFirst(at, v.RunsOutAt); order < 0 || order == 0 && !at.IsZero() && what < v.RunsOut {
		v.RunsOut, v.RunsOutAt = what, at
	}
}
