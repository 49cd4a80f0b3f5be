package allocs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const updateMethod = "Node.UpdateAlloc"

// errOutlived makes the client keep a failure that was not passed on. The new
// start replaces it there, and if the revival is given up the servers get it.
var errOutlived = errors.New("holdover: a failure is held back, since its allocation is being started again")

// reported are the fields of an allocation that the client is the source of.
var reported = []string{"ClientStatus", "ClientDescription", "TaskStates", "DeploymentStatus", "NetworkStatus"}

// Updates carries the client's reports on its allocations to the
// servers, and adds Holdover's task events to them.
//
// The servers take each update as the whole truth, in whatever order it comes.
// So our events go into every update, and an update of our own could bring a
// finished allocation back to life. All updates therefore take turns, and ours
// only repeat what the leader and the client both say at that moment.
type Updates struct {
	link    *nomadlink.Link
	tasks   *allocrunner.Registry
	latest  *durable.Table[rpcwire.Value] // the client's last word, accepted or not
	history *durable.Table[history]
	owed    *durable.Table[bool] // see Reconnect
	unheard *durable.Table[bool] // see noteUnheard
	stops   *stops
	work    wait.Signal
	watch   *Watch // set by NewWatch

	// turn is held from deciding on an update until its reply, however late.
	// Only ours give it up sooner: see urgent.
	turn    chan struct{}
	giveWay chan struct{}
	agreed  map[string]agreement
	doubts  map[doubt]time.Time // until when it may be on its way

	// dispatching is also held while a revival is decided. That cannot wait for the
	// turn, which an update on a silent link keeps for a long time.
	dispatching sync.Mutex
	underWay    []rpcwire.Value

	// retrying is set while the client has an update that it has not seen accepted.
	retrying atomic.Bool

	mu         sync.Mutex
	unsent     []rpcwire.Value // the client's last batch, if it failed
	fetched    []fetchedAlloc  // those that are owed a report, until that is tried
	nodeEvents []rpcwire.Value
	restarting map[string]time.Time // see restartGrace
}

// agreement is an allocation's state as the servers are known to have it.
type agreement struct {
	update rpcwire.Value
	stay   uint64 // see nomadlink.Node.Stay
}

// doubt is an update that got no reply, and that we have since gone on from.
type doubt struct{ id, status string }

// NewUpdates returns Updates.
func NewUpdates(link *nomadlink.Link, tasks *allocrunner.Registry) *Updates {
	u := &Updates{
		link:    link,
		tasks:   tasks,
		latest:  durable.NewTable[rpcwire.Value](link.File, durable.AllocUpdates),
		history: durable.NewTable[history](link.File, durable.TaskEvents),
		owed:    durable.NewTable[bool](link.File, durable.Reconnects),
		unheard: durable.NewTable[bool](link.File, durable.Unheard),
		stops:   newStops(link.File, tasks),
		turn:    make(chan struct{}, 1),
		giveWay: make(chan struct{}),
		agreed:  map[string]agreement{},
		doubts:  map[doubt]time.Time{},

		restarting: map[string]time.Time{},
	}
	tasks.OnForget(func(string, allocrunner.Why) {
		u.latest.Keep(func(id string, _ rpcwire.Value) bool { return tasks.Alloc(id) != nil })
		u.owed.Keep(func(id string, _ bool) bool { return tasks.Alloc(id) != nil })
		u.unheard.Keep(func(id string, _ bool) bool { return tasks.Alloc(id) != nil })
		u.history.Keep(func(id string, _ history) bool { return tasks.Alloc(id) != nil })
	})
	return u
}

// FromClient handles the client's Node.UpdateAlloc. In an outage it fails,
// so that the client goes on telling us of later changes.
func (u *Updates) FromClient(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	u.retrying.Store(true)
	batch := slices.Collect(request.Get("Alloc").Items())
	urgent, bridged := u.urgent(batch), u.bridgeRestarts(batch)
	for _, update := range batch {
		if !u.outlived(update) {
			u.record(update)
		}
	}
	u.tasks.Sync()

	// Two updates on their way at once could be applied in either order. So one
	// that is overtaken by an outage keeps the turn, and later ones are not sent.
	u.setUnsent(nil)
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	reply, err := u.link.TryThrough(ctx, u.stallToSitOut(urgent), func(ctx context.Context) (rpcwire.Value, error) {
		if !u.takeTurn(waiting, urgent) {
			return nil, u.link.Unreachable()
		}
		defer u.endTurn()
		reply, err := u.send(ctx, request, bridged...)
		if nomadlink.Lost(err) && waiting.Err() == nil {
			// As a stall ends, a new connection may take the place of the one that it is on.
			u.doubt(bridged)
			u.work.Broadcast()
			return u.send(ctx, request, bridged...)
		}
		return reply, err
	})
	if u.retrying.Store(err != nil); err != nil {
		u.setUnsent(batch)
		u.noteUnheard(batch)
	}
	if err != nil || len(u.unheard.All()) > 0 {
		u.work.Broadcast()
	}
	if err == nil && slices.ContainsFunc(batch, u.outlived) {
		return nil, errOutlived
	}
	return reply, err
}

// stallToSitOut is the longest outage that an update of the client's waits through. After
// a failure the client says nothing for up to 10 s, where on stock Nomad it would tell of
// a start as soon as a stall ended. A missed heartbeat meanwhile costs what is pending.
func (u *Updates) stallToSitOut(urgent bool) time.Duration {
	for _, update := range u.latest.All() {
		urgent = urgent || pending(update)
	}
	if !urgent || u.link.Index() == 0 { // with no answer in this run, no connection has stalled
		return 0
	}
	return 10 * time.Second
}

// setUnsent returns what was unsent before.
func (u *Updates) setUnsent(batch []rpcwire.Value) (before []rpcwire.Value) {
	u.mu.Lock()
	defer u.mu.Unlock()
	before, u.unsent = u.unsent, batch
	return before
}

func (u *Updates) record(update rpcwire.Value) {
	id := update.Get("ID").Text()
	progress := map[string]allocrunner.Progress{}
	for task, state := range update.Get("TaskStates").Fields() {
		progress[task] = readProgress(state)
	}
	u.tasks.Report(id, progress)
	// A failure stays in sight, with what a revival needs, until the servers have it.
	if Finished(update) && !u.tasks.Alloc(id).Failing() {
		u.tasks.End(id, failed(update))
	}
	// In an outage the same update comes again every few seconds.
	if last, _ := u.latest.Get(id); string(last.Canonical()) != string(update.Canonical()) {
		u.latest.Set(id, update)
	}
}

// send sends updates with our events in them. The caller has the turn.
func (u *Updates) send(ctx context.Context, request rpcwire.Value, batch ...rpcwire.Value) (rpcwire.Value, error) {
	defer u.dispatch(nil)
	if batch = u.dispatch(batch); len(batch) == 0 {
		return nil, errOutlived
	}
	// It would wait for a silent link or a search for servers, and its revival with it.
	if u.link.View().Down() && slices.ContainsFunc(batch, failed) {
		return nil, u.link.Unreachable()
	}
	carried, decorated := map[string]int{}, make([]rpcwire.Value, len(batch))
	for i, update := range batch {
		update, err := u.reportStop(ctx, request, update)
		if err != nil {
			return nil, err
		}
		id := update.Get("ID").Text()
		h, _ := u.history.Get(id)
		if decorated[i] = trimEvents(h.addTo(update)); h.fits(update) {
			carried[id] = h.Added
		}
	}
	stay := u.link.Node.Stay()
	reply, err := u.link.CallAsNode(ctx, updateMethod, request.With("Alloc", rpcwire.Array(decorated...)))
	if err == nil {
		u.markDelivered(carried)
	}
	for _, update := range batch {
		id := update.Get("ID").Text()
		if delete(u.agreed, id); err == nil {
			u.agreed[id] = agreement{update, stay}
			if latest, _ := u.latest.Get(id); latest.Get("ClientStatus").Text() == update.Get("ClientStatus").Text() {
				u.unheard.Delete(id)
			}
		}
		if err == nil && Finished(update) {
			u.stops.reported(id)
			u.tasks.End(id, failed(update))
			u.tasks.Sync()
		}
	}
	maps.DeleteFunc(u.agreed, func(id string, _ agreement) bool { return u.tasks.Alloc(id) == nil })
	return reply, err
}

// trimEvents leaves out the empty fields of an update's events, which are most of its bytes.
func trimEvents(update rpcwire.Value) rpcwire.Value {
	for task, state := range update.Get("TaskStates").Fields() {
		var events []rpcwire.Value
		for e := range state.Get("Events").Items() {
			events = append(events, e.Trimmed())
		}
		if len(events) > 0 {
			update = update.With("TaskStates", update.Get("TaskStates").With(task, state.With("Events", rpcwire.Array(events...))))
		}
	}
	return update
}

// Current returns an allocation as the servers would have it, had every update
// reached them.
func (u *Updates) Current(alloc rpcwire.Value) rpcwire.Value {
	id := alloc.Get("ID").Text()
	latest, _ := u.latest.Get(id)
	for _, field := range reported {
		if value := latest.Get(field); value != nil {
			alloc = alloc.With(field, value)
		}
	}
	h, _ := u.history.Get(id)
	return h.addTo(alloc)
}
