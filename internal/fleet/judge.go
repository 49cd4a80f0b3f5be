package fleet

import (
	"cmp"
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
type verdict struct {
	structs.Node
	due structs.Endurance // what RunsOut is about
}

func judge(node *api.Node, k knowledge) structs.Node {
	allocs := k.allocs[node.ID]
	v := verdict{Node: structs.Node{
		ID: node.ID, Name: node.Name, State: structs.NodeFresh, Version: node.Meta[structs.NodeMetaVersion],
		Status: node.Status, Datacenter: node.Datacenter, NodePool: node.NodePool, NodeClass: node.NodeClass, Meta: node.Meta,
	}}
	if node.StatusUpdatedAt != 0 {
		v.Since = time.Unix(node.StatusUpdatedAt, 0).UTC()
	}

	settings := v.settings(node, allocs, k)
	var reported []structs.Endurance
	if v.Version == "" {
		// Any events are left over from before it went back to stock Nomad.
		v.State, v.Cause = structs.NodeUnprotected, "No Holdover"
	} else {
		v.hearTasks(node, allocs)
		reported = v.hearForecasts(allocs)
	}
	if node.Status != api.NodeStatusReady {
		v.away(node, settings, k)
	}
	v.endure(append(settings, reported...), time.Now())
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
				v.runsOut(structs.Endurance{Cause: structs.CauseStaleLimit, AllocID: a.ID, JobID: a.JobID, Task: r.task}, r.limitAt)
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
func (v *verdict) away(node *api.Node, settings []structs.Endurance, k knowledge) {
	v.State, v.Since, v.AllocID, v.Task = structs.NodeDisconnected, missedAt(node, k.states[node.ID]), "", ""
	v.Cause = cmp.Or(awayCauses[node.Status], "Its status is "+node.Status)
	if v.Version == "" {
		v.Cause += "; no Holdover"
	}
	if node.Status == api.NodeStatusInit {
		return
	}

	// Allocations that the servers have collected may well be running still.
	if p := policyOf(node); len(k.allocs[node.ID]) == 0 && v.Version != "" && p.StaleOK && p.Limit > 0 {
		v.runsOut(structs.Endurance{Cause: structs.CauseStaleLimit}, v.Since.Add(p.Limit))
	}
	for _, bound := range settings {
		if bound.Cause != structs.CauseUnprotected { // which is a guess
			v.runsOut(bound, v.Since.Add(time.Duration(bound.Seconds)*time.Second))
		}
	}
}

func policyOf(node *api.Node) policy.Policy {
	seconds, _ := strconv.ParseInt(node.Meta[structs.NodeMetaStaleLimit], 10, 64) // zero for no limit
	return policy.Policy{StaleOK: node.Meta[structs.NodeMetaStaleOK] == "true", Limit: time.Duration(seconds) * time.Second}
}

// runsOut keeps whatever runs out first.
func (v *verdict) runsOut(what structs.Endurance, at time.Time) {
	if order := soonestFirst(at, v.RunsOutAt); order < 0 || order == 0 && !at.IsZero() && what.Cause < v.due.Cause {
		v.due, v.RunsOut, v.RunsOutSubject, v.RunsOutAt = what, structs.Limit(what.Cause), what.Subject, at
	}
}
