package allocs

import (
	"context"
	"errors"
	"strings"
	"sync"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// An operator's stop is the servers' own, said in their place: a list of ours has
// the client fetch the allocation, and every body of it says "stop" from then on.
// Nomad does the rest, and stores that body.

// Stop is an operator's stop of one allocation.
type Stop struct {
	At    clock.Instant
	By    string
	JobID string
	// Batch says that the job is meant to end, so that "complete" would be a success.
	Batch bool
	// Reported is set once the servers have accepted its end.
	Reported bool
}

// ErrWaitsForList is a refusal of Stop that may pass, just after Nomad has started.
var ErrWaitsForList = errors.New("this node's Nomad has not reached the servers since it started. A stop would now make it start the tasks that died in a reboot, which may be running elsewhere")

// stops are kept for as long as their allocations are known.
type stops struct {
	*durable.Table[Stop]
	tasks   *allocrunner.Registry
	fetched sync.Map // the IDs that the client has been given as stopped, in this run
}

func newStops(file *durable.File, tasks *allocrunner.Registry) *stops {
	s := &stops{Table: durable.NewTable[Stop](file, durable.Stops), tasks: tasks}
	tasks.OnForget(func(string, allocrunner.Why) {
		for id := range s.All() {
			if tasks.Alloc(id) == nil {
				s.Delete(id)
				s.fetched.Delete(id)
			}
		}
	})
	return s
}

// due reports whether the client has yet to be told of a stop.
func (s *stops) due(id string) bool {
	_, stopped := s.Get(id)
	_, fetched := s.fetched.Load(id)
	a := s.tasks.Alloc(id)
	return stopped && !fetched && a != nil && !a.Ended
}

func (s *stops) allDue() (ids []string) {
	for id := range s.All() {
		if s.due(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

// handed takes allocations that the client has been given.
func (s *stops) handed(ids []string) {
	for _, id := range ids {
		if s.due(id) {
			s.fetched.Store(id, true)
		}
	}
}

// applyTo returns an allocation as the servers would have it, had they stopped it.
func (s *stops) applyTo(body rpcwire.Value) (_ rpcwire.Value, stopped bool) {
	stop, stopped := s.Get(body.Get("ID").Text())
	if !stopped {
		return body, false
	}
	return body.With("DesiredStatus", rpcwire.Text("stop")).With("DesiredDescription", rpcwire.Text(stop.description())), true
}

func (s Stop) description() string { return "Stopped on the node by " + s.By }

// Stops returns the operators' stops, by allocation.
func (w *Watch) Stops() map[string]Stop { return w.updates.stops.All() }

// Stop has the client stop an allocation, for good. Stopping it again does nothing.
func (w *Watch) Stop(id, by string) (Stop, error) {
	stops := w.updates.stops
	stop, stopped := stops.Get(id)
	body, stored := w.stored.Get(id)
	switch {
	case stopped:
		return stop, nil
	case !stored:
		return stop, errors.New("the servers have yet to describe it to Holdover")
	case body.Get("DesiredStatus").Text() != "run":
		return stop, errors.New("the servers have stopped it already")
	case !w.replay.MayRelist():
		return stop, ErrWaitsForList
	}
	stop = Stop{At: w.link.Clock.Now(), By: by, JobID: body.Get("JobID").Text(), Batch: strings.HasSuffix(body.Get("Job", "Type").Text(), "batch")}
	if !w.Reviver.UnlessReviving(id, func() {
		stops.Set(id, stop)
		body, _ = stops.applyTo(body)
		w.tasks.Learn(readAlloc(body))
		stops.Sync()
	}) {
		return stop, errors.New("it is being started again after a failure; try again in a few seconds")
	}
	return stop, nil
}

// reportStop returns the client's last report on a stopped allocation as the servers
// must have it in order to replace the allocation. The caller has the turn.
func (u *Updates) reportStop(ctx context.Context, request, update rpcwire.Value) (rpcwire.Value, error) {
	id := update.Get("ID").Text()
	stop, stopped := u.stops.Get(id)
	if !stopped || update.Get("ClientStatus").Text() != "complete" {
		return update, nil
	}
	if stop.Batch {
		return failCutShort(update, stop), nil
	}
	// The servers look at a job again when an allocation completes only if that was
	// "unknown", which after a short outage it is not. They are asked first, since
	// "unknown" after "complete" would have their summary count it twice.
	alloc, err := u.link.FetchAlloc(ctx, id)
	if live(alloc.Get("ClientStatus").Text()) && alloc.Get("DesiredStatus").Text() == "run" {
		unknown := bare(alloc).With("ClientStatus", rpcwire.Text("unknown"))
		_, err = u.link.CallAsNode(ctx, updateMethod, request.With("Alloc", rpcwire.Array(unknown)))
	}
	return update.With("ClientDescription", rpcwire.Text(stop.description())), err
}

// failCutShort fails the tasks that did not end by themselves, and with them their allocation.
func failCutShort(update rpcwire.Value, stop Stop) rpcwire.Value {
	for name, state := range update.Get("TaskStates").Fields() {
		if endingOf(state) == cutShort {
			update = update.With("TaskStates", update.Get("TaskStates").With(name, state.With("Failed", rpcwire.Bool(true)))).
				With("ClientStatus", rpcwire.Text("failed")).With("ClientDescription", rpcwire.Text(stop.description()))
		}
	}
	return update
}

// reported takes an allocation whose end the servers have accepted.
func (s *stops) reported(id string) {
	if stop, stopped := s.Get(id); stopped && !stop.Reported {
		stop.Reported = true
		s.Set(id, stop)
	}
}
