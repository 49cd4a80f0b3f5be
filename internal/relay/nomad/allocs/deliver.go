package allocs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	retryEvery = 2 * time.Second
	// callTimeout bounds how long an update of ours keeps the client's waiting.
	callTimeout = 5 * time.Second
	// doubtFor outlasts the 30 s for which a server may queue a write.
	doubtFor = time.Minute
)

// Run sends what no update of the client has carried, until ctx ends.
func (u *Updates) Run(ctx context.Context) {
	wait.Loop(ctx, retryEvery, func(ctx context.Context) bool { return !u.link.Node.Joined() || u.deliver(ctx) }, u.work.Next, u.link.Node.Changed)
}

func (u *Updates) deliver(ctx context.Context) (done bool) {
	done = u.inTurn(ctx, u.resend)
	for id, h := range u.history.All() {
		if a := u.tasks.Alloc(id); h.Delivered < h.Added && a != nil && !a.Ended {
			done = u.inTurn(ctx, func(ctx context.Context) bool { return u.publish(ctx, id) }) && done
		}
	}
	done = u.settleDoubts(ctx) && done
	return u.emitNodeEvents(ctx) && done
}

func (u *Updates) inTurn(ctx context.Context, send func(context.Context) (done bool)) bool {
	u.turn.Lock()
	defer u.turn.Unlock()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return u.link.Node.Joined() && send(ctx)
}

// resend sends the client's failed batch, as the client will in 5 to 10 s. A
// node that was disconnected is not ready until the servers have had one.
//
// The batch is seconds old, so what it calls pending may have started since, and
// the servers replace a pending allocation if its node misses a heartbeat. Such
// updates are left to the client, except for one if the node may need it.
func (u *Updates) resend(ctx context.Context) (done bool) {
	unsent := u.unsent
	u.unsent = nil
	batch := slices.DeleteFunc(slices.Clone(unsent), func(update rpcwire.Value) bool {
		return update.Get("ClientStatus").Text() == "pending"
	})
	if len(batch) == 0 && len(unsent) > 0 {
		alloc, err := u.link.FetchAlloc(ctx, unsent[0].Get("ID").Text())
		if err == nil && alloc.Get("ClientStatus").Text() != "running" {
			batch = unsent[:1]
		}
	}
	if len(batch) > 0 {
		u.sendOwn(ctx, batch...)
	}
	return true
}

// publish sends an allocation back to the servers as they have it, with our
// events. Its deployment health is theirs too, so it does not change.
func (u *Updates) publish(ctx context.Context, id string) (done bool) {
	alloc, err := u.link.FetchAlloc(ctx, id)
	if err != nil || alloc == nil {
		return err == nil
	}
	if Finished(alloc) || alloc.Get("DesiredStatus").Text() != "run" {
		return true // the client's last update will carry them
	}
	if !live(alloc.Get("ClientStatus").Text()) {
		return false
	}
	if latest, ok := u.latest.Get(id); ok && Finished(latest) {
		return true
	}
	if h, _ := u.history.Get(id); !h.fits(alloc) {
		return true // the client's first update will
	}

	update := rpcwire.Map{"ID": alloc.Get("ID"), "NodeID": alloc.Get("NodeID")}
	for _, field := range reported {
		update[field] = alloc.Get(field)
	}
	return u.link.Node.Joined() && u.sendOwn(ctx, update.Value())
}

func (u *Updates) sendOwn(ctx context.Context, batch ...rpcwire.Value) (accepted bool) {
	_, err := u.send(ctx, nil, batch...)
	if nomadlink.Unanswered(err) {
		for _, update := range batch {
			u.doubts[update.Get("ID").Text()] = time.Now().Add(doubtFor)
		}
	}
	return err == nil
}

// settleDoubts watches for an update of ours that got no reply. A slow server
// may yet apply it, after a newer one of the client's, and we then undo that.
func (u *Updates) settleDoubts(ctx context.Context) (done bool) {
	u.turn.Lock()
	doubts := maps.Clone(u.doubts)
	u.turn.Unlock()
	for id, until := range doubts {
		last := time.Now().After(until) && u.link.View().Up()
		u.inTurn(ctx, func(ctx context.Context) bool {
			if u.repair(ctx, id) && last && u.doubts[id].Equal(until) {
				delete(u.doubts, id)
			}
			return true
		})
	}
	return len(doubts) == 0
}

// repair repeats the client's last word if the servers say otherwise.
func (u *Updates) repair(ctx context.Context, id string) (done bool) {
	latest, ok := u.latest.Get(id)
	if !ok {
		return true
	}
	alloc, err := u.link.FetchAlloc(ctx, id)
	status := alloc.Get("ClientStatus").Text()
	if !live(status) || status == latest.Get("ClientStatus").Text() {
		return err == nil
	}
	latest, _ = u.latest.Get(id)
	return u.sendOwn(ctx, latest)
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

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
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
