//go:build full

package soak

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// checkAllocations finds new tasks, and lets none fail or be stopped unasked.
// It looks again later if the servers have no leader.
func (s *soak) checkAllocations() {
	if f := s.faults[structs.KindNomad]; f != nil && f.locksOut {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, 2*time.Second)
	defer cancel()
	stubs, _, err := s.API().Allocations().List((&api.QueryOptions{Params: map[string]string{"task_states": "false"}}).WithContext(ctx))
	if err != nil {
		return
	}
	for _, stub := range stubs {
		if s.tasks[stub.ID] == nil && s.adopt(ctx, stub) != nil || s.checkAllocation(ctx, s.tasks[stub.ID], stub) != nil {
			return
		}
	}
	s.unplaced = maps.Clone(s.written)
}

func (s *soak) adopt(ctx context.Context, stub *api.AllocationListStub) error {
	n := s.nodes[slices.IndexFunc(s.nodes, func(n *node) bool { return n.Name == stub.NodeName })]
	tasks, err := n.Tasks(ctx, stub.JobID)
	if err != nil {
		return err
	}
	t := &task{
		Task: tasks[slices.IndexFunc(tasks, func(t *cluster.Task) bool { return t.AllocID == stub.ID })],
		job:  s.byID[stub.JobID], node: n, placed: time.Unix(0, stub.CreateTime), reported: api.AllocClientStatusPending,
		rendered: s.unplaced, startedOn: s.unplaced, owed: 1, misled: map[string]time.Time{},
	}
	// It may have run before the servers could be asked about it.
	if t.interrupted = n.since.After(t.placed); n.booted.After(t.placed) {
		t.owed++
	}
	alloc, err := t.Allocation(ctx)
	if err != nil {
		return err
	}
	t.release, err = strconv.Atoi(alloc.GetTaskGroup().Tasks[0].Env["RELEASE"])
	must.NoError(s.t, err)
	s.tasks[stub.ID] = t
	n.counts.Allocations++
	return nil
}

func (s *soak) checkAllocation(ctx context.Context, t *task, stub *api.AllocationListStub) error {
	ended := slices.Contains([]string{api.AllocClientStatusComplete, api.AllocClientStatusFailed, api.AllocClientStatusLost}, stub.ClientStatus)
	if !t.ending && (ended || stub.DesiredStatus != api.AllocDesiredStatusRun) {
		state, err := t.State(ctx)
		if err != nil {
			return err
		}
		s.checkFiles(t)
		s.judgeEnd(t, stub, state)
		t.ending = true
	}
	t.reported = stub.ClientStatus
	// One that is lost runs on until its node hears of that.
	t.gone = t.gone || ended && stub.ClientStatus != api.AllocClientStatusLost && !t.Alive()
	return nil
}

func (s *soak) judgeEnd(t *task, stub *api.AllocationListStub, state *api.TaskState) {
	said := func(text string) bool {
		return slices.ContainsFunc(state.Events, func(e *api.TaskEvent) bool { return strings.Contains(e.DisplayMessage, text) })
	}
	failed := stub.ClientStatus == api.AllocClientStatusFailed
	// lost_after covers only what the servers last knew to be running.
	// The client may have said "complete" since.
	lost := stub.ClientStatus == api.AllocClientStatusLost || strings.Contains(stub.DesiredDescription, "is lost")
	lostPending := lost && (t.reported == api.AllocClientStatusPending || state.State == "pending")
	switch {
	case failed && t.job.fragile && t.crashed:
		s.judged(tally.Failures, t)
	case failed && t.job.emulated && said(cluster.Emulator) && s.driverMissed(t.node.booted):
		s.lose(t, tally.FailedWithoutDriver)
	case failed && len(t.starts) == 0:
		s.lose(t, tally.FailedFirstStart)
	case failed && (t.job.optOut || t.job.limit != 0 && t.diedWithMachine() || !t.purged.IsZero()) && (said("failed to derive vault token") || said("failed to fetch signed identities")):
		s.lose(t, tally.FailedUncached)
	case failed && (said("vault client is not running") || !t.wanted() && t.flaggedAtAStop()):
		s.lose(t, tally.FailedByStop)
	case failed:
		s.broken(t, "has failed")
	case !t.wanted():
	case lostPending && state.StartedAt.IsZero():
		s.lose(t, tally.LostUnstarted)
	case lostPending:
		s.lose(t, tally.LostWhilePending)
	default:
		s.broken(t, "was stopped: from %s to %s and %s: %s", t.reported, stub.ClientStatus, stub.DesiredStatus, stub.DesiredDescription)
	}
}

// shutdowns finds what an agent logged as it stopped.
var shutdowns = regexp.MustCompile(`(?s)client: shutting down\n.*?(agent: shutdown complete|Nomad agent configuration)`)

// flaggedAtAStop reports whether Nomad failed the task's login as it shut down. It runs
// such a task again but keeps the flag, so the task's intended end is reported as a failure.
func (t *task) flaggedAtAStop() bool {
	killed := regexp.MustCompile(`Task event: alloc_id=` + t.AllocID + ` task=\w+ type=Killing\s+msg=[\s"|]+Vault: failed to derive`)
	return slices.ContainsFunc(shutdowns.FindAllString(t.node.Log(), -1), killed.MatchString)
}

// checkForgotten reads the log of an agent that has started. Stock Nomad drops an
// allocation that it stored without its job, as it does at a reconnect.
func (s *soak) checkForgotten(n *node) {
	log := n.Log()[n.logged:]
	for id, t := range s.tasks {
		if t.node == n && len(t.starts) > 0 && t.wanted() && strings.Contains(log, "without any local state, deleting from client state db: alloc_id="+id) {
			s.broken(t, "was forgotten by Nomad")
		}
	}
}
