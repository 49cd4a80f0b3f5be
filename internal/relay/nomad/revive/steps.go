package revive

import (
	"errors"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
)

var errNotDurable = errors.New("its record does not reach the disk")

// step moves one allocation on by at most one phase.
func (r *Reviver) step(id string) error {
	r.writing.Lock()
	defer r.writing.Unlock()
	a := r.Tasks.Alloc(id)
	rec, _ := r.table.Get(id)
	if a == nil || a.Ended {
		return r.abandon(id, rec, a == nil)
	}
	switch rec.Phase {
	case decided:
		return r.keepFiles(id, rec)
	case dropping:
		return r.awaitDestruction(a, rec)
	case listing:
		return r.awaitStart(a, rec)
	default:
		return r.consider(a, rec)
	}
}

// abandon is for an allocation that has ended. Its files stay for as long as the
// servers list it, as on stock Nomad.
func (r *Reviver) abandon(id string, rec record, unlisted bool) error {
	files := r.filesOf(id, rec)
	tidy := files.putBack
	if unlisted {
		tidy = files.discard
	}
	if rec.Phase != idle {
		r.enter(id, record{FailedAt: rec.FailedAt})
	}
	err := tidy()
	if err == nil && absent(files.holder) {
		r.table.Delete(id)
	}
	return err
}

// enter stores a record, and forgets what the client did in the phase before.
func (r *Reviver) enter(id string, rec record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.dropped, id)
	delete(r.fetched, id)
	if rec.Phase != idle {
		r.Log.Info("reviving an allocation: "+doing[rec.Phase], "alloc_id", id)
	}
	r.table.Set(id, rec)
}

func (r *Reviver) consider(a *allocrunner.Alloc, rec record) (err error) {
	if restartsOf(a) < rec.Restarts {
		rec.Restarts = 0 // the client has lost its count, so its next failure would pass for an old one
		r.enter(a.ID, rec)
	}
	if failing := a.Failing(); failing != (rec.FailedAt != 0) {
		if rec.FailedAt, rec.ByHand = 0, false; failing {
			rec.FailedAt = r.Clock.Now()
		}
		r.enter(a.ID, rec)
	}
	next, objection := r.plan(a, rec)
	if rec.FailedAt == 0 || objection != "" || next.At > r.Clock.Now() {
		return nil
	}

	// What we know of it may be from before Nomad last ran without us.
	if held, err := r.Client.Holds(a.ID); err != nil || held == Tasks {
		return err
	}

	// A report that is under way may yet tell the servers of the failure.
	r.Client.Quietly(a.ID, func() {
		if _, objection := r.plan(r.Tasks.Alloc(a.ID), rec); objection != "" {
			return
		}
		chosen := rec
		chosen.Phase, chosen.Cause, chosen.Restarts = decided, causeOf(a), restartsOf(a)+1
		if next.At = r.Clock.Now(); !rec.ByHand {
			chosen.Attempts = remember(rec.Attempts, next, r.Workloads(a.ID).Reschedule)
		}
		if r.enter(a.ID, chosen); !r.table.Sync() {
			r.enter(a.ID, rec)
			err = errNotDurable
			return
		}
		r.Log.Warn("the servers are away; starting a failed allocation again", "alloc_id", a.ID, "job", a.JobID, "by_hand", rec.ByHand)
	})
	return err
}

func (r *Reviver) keepFiles(id string, rec record) error {
	if r.Unwanted(id) != nil {
		return nil
	}
	files := r.filesOf(id, rec)
	if err := files.setAside(); err != nil {
		if !r.Servers().Up() {
			return err
		}
		r.Log.Error("a failed allocation's files cannot be kept, so it is left to the servers", "alloc_id", id, "error", errors.Join(err, files.putBack()))
		r.enter(id, record{Attempts: rec.Attempts})
		return nil
	}
	rec.Phase = dropping
	r.enter(id, rec)
	return nil
}

func (r *Reviver) awaitDestruction(a *allocrunner.Alloc, rec record) error {
	r.mu.Lock()
	since, dropped := r.dropped[a.ID]
	r.mu.Unlock()
	if !dropped {
		return nil
	}
	// Nomad deletes its record last, and would take a new one with it.
	held, err := r.Client.Holds(a.ID)
	stuck := err != nil || held != Nothing
	if errors.Is(err, ErrBusy) || stuck && time.Since(since) <= stuckAfter {
		return err
	}
	// While this waits, the servers take the allocation for running.
	files := r.filesOf(a.ID, rec)
	if err := files.putBack(); err != nil {
		if !r.Servers().Up() {
			return err
		}
		r.Log.Error("a failed allocation's files cannot be put back, so it is left to the servers", "alloc_id", a.ID, "files", files.aside, "error", err)
		r.enter(a.ID, record{FailedAt: rec.FailedAt, Attempts: rec.Attempts})
		return nil
	}
	if stuck {
		r.Log.Error("Nomad does not destroy a failed allocation, so it is not started again", "alloc_id", a.ID, "error", err)
		r.enter(a.ID, record{Attempts: rec.Attempts})
		return nil
	}

	if err := files.forgetTurns(a); err != nil {
		r.Log.Warn("shared Consul queries may wait for a task that has not started", "alloc_id", a.ID, "error", err)
	}
	if restartsOf(a) < rec.Restarts {
		pending := map[string]allocrunner.Progress{}
		for _, t := range a.Tasks {
			pending[t.Name] = allocrunner.Progress{State: "pending", Restarts: t.Restarts + 1}
		}
		r.Tasks.Report(a.ID, pending)
	}
	r.Tasks.Forget(a.ID, allocrunner.Revived)
	rec.Phase = listing
	r.enter(a.ID, rec)
	return nil
}

func (r *Reviver) awaitStart(a *allocrunner.Alloc, rec record) error {
	held, err := r.Client.Holds(a.ID)
	if held >= Tasks || a.Failing() {
		rec.Phase, rec.FailedAt, rec.ByHand = idle, 0, false
		r.enter(a.ID, rec)
	}
	return err
}

func restartsOf(a *allocrunner.Alloc) (sum uint64) {
	for _, t := range a.Tasks {
		sum += t.Restarts
	}
	return sum
}

func causeOf(a *allocrunner.Alloc) string {
	for _, t := range a.Tasks {
		if t.Failed && t.Problem != "" {
			return t.Problem
		}
	}
	return "a task failed"
}
