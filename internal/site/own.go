package site

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	// returnTime is how long this node's own templates keep a service whose task
	// died in a reboot. Nomad misses a change that comes while a task starts, so
	// one that began on a shorter list could keep it.
	returnTime = 30 * time.Second
	// publishWithin is how long the peers keep such a service.
	publishWithin = 10 * time.Second
	// echoTime is by when the servers' answers show a write that they have taken.
	echoTime    = time.Minute
	maxRemovals = 1000
)

// own is a record of this node's.
type own struct {
	catalog.Record
	At   clock.Instant
	Lost clock.Instant // when its task was found dead, if it has not registered since
	// Idle hides it while none of its allocation's tasks has started since a reboot.
	// Nomad registers a group's services before that, and not again afterwards.
	Idle bool `codec:",omitempty"`
}

// shown is the record as templates are to see it.
func (o own) shown() catalog.Record {
	if o.Idle && !o.Removed {
		return removalOf(o.Record)
	}
	return o.Record
}

// idle reports whether an allocation died with the machine, and still has no process.
func idle(a *allocrunner.Alloc) bool {
	return a != nil && !slices.ContainsFunc(a.Tasks, func(t allocrunner.Task) bool { return t.Runs() }) &&
		slices.ContainsFunc(a.Tasks, func(t allocrunner.Task) bool { return t.Fate == allocrunner.Unconfirmed && !t.Dead() })
}

func (o own) lost() bool { return o.Lost != 0 && !o.Removed }

// Wrote takes a write of the client's. With no Index it waits in the queue.
func (s *Site) Wrote(r catalog.Record) { s.take(r, s.Clock.Now()) }

// Waiting takes a write that an earlier run of the agent has queued.
// A registration whose task has since been found dead stays so.
func (s *Site) Waiting(r catalog.Record) {
	if old, _ := s.own.Get(r.ID); r.Removed || old.Lost == 0 {
		s.take(r, s.began-1)
	}
}

func (s *Site) take(r catalog.Record, at clock.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, _ := s.own.Get(r.ID)
	if r.Removed {
		r.ServiceName = old.ServiceName
	}
	if delete(s.queued, r.ID); r.Index == 0 {
		s.queued[r.ID] = true
	}
	s.setLocked(own{Record: r, At: at, Idle: old.Idle && !r.Removed})
}

// setLocked writes at leisure if no peer depends on it: the queue has what the
// servers lack.
func (s *Site) setLocked(o own) {
	if s.Name == "" {
		s.own.SetLater(o.ID, o)
	} else {
		s.own.Set(o.ID, o)
	}
	s.version++
	s.changed.Broadcast()
}

// doubt marks the services of allocations that died with the machine, since Nomad
// removes none of them. It reports whether there are any.
func (s *Site) doubt(allocIDs []string) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.own.All() {
		if !o.Removed && slices.Contains(allocIDs, o.AllocID) {
			if found = true; o.At < s.began {
				o.Lost, s.returning = s.Clock.Now(), true
				s.setLocked(o)
			}
		}
	}
	return found
}

// awaitReturn lets the peers be told once every lost service has registered again,
// or after publishWithin. Told sooner, they would drop a service only to take it
// back a moment later, and restart their tasks for both changes.
func (s *Site) awaitReturn(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, publishWithin)
	defer cancel()
	for changed := s.Changed(); slices.ContainsFunc(newestFirst(s.own.All()), own.lost) && wait.For(ctx, wait.Forever, changed); {
		changed = s.Changed()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.returning = false
	s.changed.Broadcast()
}

// sweep removes the services that nothing runs any more, and forgets old removals.
func (s *Site) sweep(serversDown bool, index uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, kept := s.Clock.Now(), echoTime
	if s.Name != "" {
		kept = cmp.Or(s.Limit, time.Duration(1<<63-1)) // a neighbour may be cut off that long
	}
	removals := 0
	for _, o := range newestFirst(s.own.All()) {
		a := s.Tasks.Alloc(o.AllocID)
		ended := a != nil && a.Ended || a == nil && !slices.Contains(s.Tasks.Strangers(), o.AllocID)
		// A connected node in no site leaves a lost service listed, as stock Nomad does.
		overdue := o.Lost != 0 && now.Sub(o.Lost) > returnTime && (serversDown || s.Name != "")
		// Nomad can start long after us, and tells of a start up to 10 s late.
		hide := idle(a) && (o.Idle || serversDown && now.Sub(max(s.began, o.At, o.Lost)) > returnTime)
		switch {
		case !o.Removed && (ended || overdue):
			removal := own{Record: removalOf(o.Record), At: now, Lost: o.Lost}
			removal.AllocID = o.AllocID
			s.setLocked(removal)
		case !o.Removed && hide != o.Idle:
			o.Idle = hide
			s.setLocked(o)
		case s.queued[o.ID] || serversDown || index == 0:
		case o.Index == 0:
			o.Index = index // they will never be told, so it holds against all that they have
			s.setLocked(o)
		case o.Removed && (o.Lost == 0 || ended): // the servers list a lost one until then
			if removals++; removals > maxRemovals || now.Sub(o.At) > kept {
				s.own.DeleteLater(o.ID)
			}
		}
	}
}

func removalOf(r catalog.Record) catalog.Record {
	return catalog.Record{Removed: true, Service: catalog.Service{ID: r.ID, Namespace: r.Namespace, ServiceName: r.ServiceName, NodeID: r.NodeID}}
}

func newestFirst(records map[string]own) []own {
	return slices.SortedFunc(maps.Values(records), func(a, b own) int { return cmp.Or(cmp.Compare(b.At, a.At), cmp.Compare(a.ID, b.ID)) })
}

// published returns what the peers are told, and its version. To them a lost
// service is removed, so that an old address never comes back. Until the services
// have had time to return, there is nothing to tell, and the version is zero.
func (s *Site) published() (records []catalog.Record, version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.returning {
		return nil, 0
	}
	for _, o := range newestFirst(s.own.All()) {
		if o.lost() {
			o.Record = removalOf(o.Record)
		}
		records = append(records, o.shown())
	}
	return records[:min(len(records), maxRecords)], s.version
}

// overtake has our next statement follow one that a peer has of us, as after a
// step of the clock.
func (s *Site) overtake(version uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if version > s.version {
		s.version = version + 1
		s.changed.Broadcast()
	}
}
