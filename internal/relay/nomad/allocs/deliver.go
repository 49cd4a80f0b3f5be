package allocs

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	retryEvery = 2 * time.Second
	// gather lets the events of one change of state go in one update.
	gather        = 100 * time.Millisecond
	fetchesAtOnce = 8
	// reconnectTrips is about how many round trips a reconnect takes.
	reconnectTrips = 6
	// doubtFor outlasts the 30 s for which a server may queue a write.
	doubtFor = time.Minute
)

// Run sends what no update of the client has carried, until ctx ends.
func (u *Updates) Run(ctx context.Context) {
	wait.Loop(ctx, retryEvery, func(ctx context.Context) bool {
		return !u.link.Node.Joined() || !wait.For(ctx, gather) || u.deliver(ctx)
	}, u.work.Next, u.link.Node.Changed)
}

func (u *Updates) deliver(ctx context.Context) (done bool) {
	done = u.inTurn(ctx, u.resend)
	done = u.inTurn(ctx, u.payDebts) && done
	done = u.inTurn(ctx, u.repeatUnheard) && done
	done = u.publish(ctx) && done
	done = u.inTurn(ctx, u.settleDoubts) && done
	done = u.inTurn(ctx, u.endGraces) && done
	return u.emitNodeEvents(ctx) && done
}

// resend sends the client's failed batch, as the client will in 5 to 10 s. A
// node that was disconnected is not ready until the servers have had one.
//
// The batch is seconds old, so what it calls pending may have started since, and
// the servers replace a pending allocation if its node misses a heartbeat. Such
// updates are left to the client, even if the node must wait for it.
func (u *Updates) resend(ctx context.Context) (done bool) {
	batch := slices.DeleteFunc(slices.Clone(u.setUnsent(nil)), func(update rpcwire.Value) bool {
		arrived := bytes.Equal(update, u.agreed[update.Get("ID").Text()].update) // late, on a slow link
		return arrived || pending(update)
	})
	if len(batch) > 0 {
		u.sendOwn(ctx, batch...)
	}
	return true
}

// publish sends, in one update, each allocation that has new events of ours. It
// goes back as the servers have it, so that nothing else changes.
func (u *Updates) publish(ctx context.Context) (done bool) {
	var ids []string
	for id, h := range u.history.All() {
		if a := u.tasks.Alloc(id); h.Delivered < h.Added && a != nil && !a.Ended {
			ids = append(ids, id)
		}
	}
	// A reconnect has the link to itself. The reports that it brings carry most events.
	if view := u.link.View(); len(ids) > 0 && view.Recovering() && (len(u.owed.All()) > 0 || view.Age() < reconnectTrips*view.RoundTrip) {
		return false
	}
	return len(ids) == 0 || u.inTurn(ctx, func(ctx context.Context) bool {
		known, done := u.asOnServers(ctx, ids)
		var batch []rpcwire.Value
		for id, alloc := range known {
			latest, _ := u.latest.Get(id)
			h, _ := u.history.Get(id)
			switch {
			case Finished(alloc) || Finished(latest) || !h.fits(alloc):
				// The client's last update will carry them, or its first.
			case live(alloc.Get("ClientStatus").Text()):
				batch = append(batch, bare(alloc))
			default:
				done = false
			}
		}
		return (len(batch) == 0 || u.link.Node.Joined() && u.sendOwn(ctx, batch...)) && done
	})
}

// asOnServers returns those of the allocations that the servers want running.
// The last update that they accepted is as good as a fetch of the whole, unless
// they have since missed a heartbeat or changed the allocation.
func (u *Updates) asOnServers(ctx context.Context, ids []string) (known map[string]rpcwire.Value, done bool) {
	known = map[string]rpcwire.Value{}
	var mu sync.Mutex
	var fetches errgroup.Group
	fetches.SetLimit(fetchesAtOnce)
	for _, id := range ids {
		a, agreed := u.tasks.Alloc(id), u.agreed[id]
		certain := a != nil && !a.Stopping && agreed.stay != 0 && agreed.stay == u.link.Node.Stay() && u.watch != nil && u.watch.unchanged(a)
		fetches.Go(func() (err error) {
			alloc := agreed.update
			if !certain {
				if alloc, err = u.link.FetchAlloc(ctx, id); alloc.Get("DesiredStatus").Text() != "run" {
					return err
				}
			}
			mu.Lock()
			defer mu.Unlock()
			known[id] = alloc
			return nil
		})
	}
	return known, fetches.Wait() == nil
}

// bare is an allocation as an update. It leaves out the deployment's health,
// which an operator can change too, and the servers then keep what they have.
func bare(alloc rpcwire.Value) rpcwire.Value {
	update := rpcwire.Map{"ID": alloc.Get("ID"), "NodeID": alloc.Get("NodeID")}
	for _, field := range reported {
		update[field] = alloc.Get(field)
	}
	delete(update, "DeploymentStatus")
	return update.Value()
}

func (u *Updates) sendOwn(ctx context.Context, batch ...rpcwire.Value) (accepted bool) {
	_, err := u.send(ctx, nil, batch...)
	if nomadlink.Unanswered(err) {
		u.doubt(batch)
	}
	return err == nil
}

// doubt hands a batch to settleDoubts. The caller has the turn.
func (u *Updates) doubt(batch []rpcwire.Value) {
	for _, update := range batch {
		u.doubts[doubt{update.Get("ID").Text(), update.Get("ClientStatus").Text()}] = time.Now().Add(doubtFor)
	}
}

// settleDoubts watches for an update that got no reply. A slow server
// may yet apply it, after a newer one of the client's, and we then undo that.
func (u *Updates) settleDoubts(ctx context.Context) (done bool) {
	done = len(u.doubts) == 0
	for d, until := range maps.Clone(u.doubts) {
		last := time.Now().After(until) && u.link.View().Up()
		if u.repair(ctx, d) && last && u.doubts[d].Equal(until) {
			delete(u.doubts, d)
		}
	}
	return done
}

// repair repeats the client's last word if the servers say otherwise.
func (u *Updates) repair(ctx context.Context, d doubt) (done bool) {
	latest, ok := u.latest.Get(d.id)
	if !ok || latest.Get("ClientStatus").Text() == d.status {
		return true
	}
	alloc, err := u.link.FetchAlloc(ctx, d.id)
	status := alloc.Get("ClientStatus").Text()
	if waits := live(status) || status == "unknown" && Finished(latest); !waits || status == latest.Get("ClientStatus").Text() {
		return err == nil
	}
	if latest, _ = u.latest.Get(d.id); u.mayHaveStarted(latest) {
		return false
	}
	return u.sendOwn(ctx, latest)
}

// mayHaveStarted is true of a "pending" that the client has yet to get through. As in
// resend, that is left to the client.
func (u *Updates) mayHaveStarted(latest rpcwire.Value) bool {
	return pending(latest) && u.retrying.Load()
}

// live is in particular not "unknown", where an update starts a reconnect.
func live(status string) bool { return status == "running" || status == "pending" }

func (u *Updates) emitNodeEvents(ctx context.Context) (done bool) {
	u.mu.Lock()
	events := u.nodeEvents
	u.nodeEvents = nil
	u.mu.Unlock()
	if len(events) == 0 {
		return true
	}

	ctx, cancel := u.link.Bounded(ctx)
	defer cancel()
	byNode := rpcwire.Map{u.link.Node.ID(): rpcwire.Array(events...)}
	_, err := u.link.CallAsNode(ctx, "Node.EmitEvents", rpcwire.Map{"NodeEvents": byNode.Value()}.Value())
	if !nomadlink.Unanswered(err) {
		return true
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.nodeEvents = append(events, u.nodeEvents...)
	return false
}
