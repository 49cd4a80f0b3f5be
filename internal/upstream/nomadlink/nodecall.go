package nomadlink

import (
	"context"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// rejoinWait is how long a call waits for the servers to take the node back.
const rejoinWait = 3 * time.Second

// CallAsNode makes a call under the node's present token.
//
// The servers refuse a disconnected node's updates until it has sent a
// heartbeat, even if it has registered, and do not call it ready until they have
// had one. Nomad would take up to 10 s to try again, so we wait for the heartbeat.
func (l *Link) CallAsNode(ctx context.Context, method string, body rpcwire.Value) (rpcwire.Value, error) {
	giveUp := time.After(rejoinWait)
	for {
		heartbeat := l.Node.heartbeats.Next()
		reply, err := l.callWithEachToken(ctx, method, body)
		if !Says(err, "not allowed to update allocs while in status") {
			return reply, err
		}
		select {
		case <-heartbeat:
			continue
		case <-giveUp:
		case <-ctx.Done():
		}
		return nil, err
	}
}

func (l *Link) callWithEachToken(ctx context.Context, method string, body rpcwire.Value) (reply rpcwire.Value, err error) {
	if body.Get("Region").Text() == "" {
		body = body.With("Region", rpcwire.Text(l.Region))
	}
	for _, token := range l.Node.tokens() {
		if reply, err = l.Call(ctx, method, body.With("AuthToken", rpcwire.Text(token))); !Denied(err) {
			break
		}
	}
	return reply, err
}

// Inconclusive reports whether a call is worth making again. A server that has
// just started denies valid tokens for a moment.
func (l *Link) Inconclusive(ctx context.Context, err error) bool {
	return Unanswered(err) || Denied(err) && !l.Confirm(ctx).Up()
}

// Insist makes one of the client's calls until the servers give a verdict. A
// held call completes as soon as they are back, where a failed one would leave
// Nomad in a backoff of up to an hour.
//
// next is asked before each try. It returns the request to send, which is
// ignored while the servers are down, or a reply that ends the call.
func (l *Link) Insist(ctx context.Context, method string, next func(upstream.View) (request, reply rpcwire.Value)) (rpcwire.Value, error) {
	for tries := 0; ctx.Err() == nil; tries++ {
		view := l.Settled(ctx)
		request, reply := next(view)
		if reply != nil {
			return reply, nil
		}
		var again <-chan time.Time
		if !view.Down() {
			reply, err := l.CallAsNode(ctx, method, request)
			if !l.Inconclusive(ctx, err) {
				return reply, err
			}
			again = time.After(min(time.Duration(tries)*250*time.Millisecond, time.Second))
		}
		select {
		case <-view.Changed:
		case <-again:
		case <-ctx.Done():
		}
	}
	return nil, l.Unreachable()
}

// FetchAlloc asks the leader for one allocation, and returns nil if there is
// none. Asking for several at once would let one unknown ID empty the reply.
func (l *Link) FetchAlloc(ctx context.Context, id string) (rpcwire.Value, error) {
	reply, err := l.CallAsNode(ctx, "Alloc.GetAllocs", rpcwire.Map{"AllocIDs": rpcwire.Array(rpcwire.Text(id))}.Value())
	for alloc := range reply.Get("Allocs").Items() {
		if !alloc.Absent() {
			return alloc, nil
		}
	}
	return nil, err
}
