package allocs

import (
	"context"
	"slices"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// urgent reports whether a batch of the client's must not wait for an update of
// ours, which on a slow link takes seconds. Until the servers hear of a start, a
// missed heartbeat has them replace the allocation. An end always waits, since
// ours could undo it. It must be asked before the batch is recorded.
func (u *Updates) urgent(batch []rpcwire.Value) bool {
	return !slices.ContainsFunc(batch, Finished) && slices.ContainsFunc(batch, func(update rpcwire.Value) bool {
		last, _ := u.latest.Get(update.Get("ID").Text())
		return update.Get("ClientStatus").Text() == "running" && last.Get("ClientStatus").Text() != "running"
	})
}

// takeTurn waits for the turn. If urgent, it cuts short work of ours that has it.
func (u *Updates) takeTurn(ctx context.Context, urgent bool) (taken bool) {
	var giveWay chan<- struct{}
	if urgent {
		giveWay = u.giveWay
	}
	for {
		select {
		case u.turn <- struct{}{}:
			return true
		case giveWay <- struct{}{}:
		case <-ctx.Done():
			return false
		}
	}
}

func (u *Updates) endTurn() { <-u.turn }

// inTurn does work of our own, which is tried again if it is cut short.
func (u *Updates) inTurn(ctx context.Context, send func(context.Context) (done bool)) bool {
	if !u.takeTurn(ctx, false) {
		return false
	}
	defer u.endTurn()
	ctx, cancel := u.link.Bounded(ctx)
	defer cancel()
	go func() {
		select {
		case <-u.giveWay:
			cancel()
		case <-ctx.Done():
		}
	}()
	return u.link.Node.Joined() && send(ctx)
}
