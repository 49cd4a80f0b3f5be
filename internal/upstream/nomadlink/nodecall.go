package nomadlink

import (
	"bytes"
	"context"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// rejoinWait is how long a call waits for the servers to take the node back,
// beside the round trips of the call and of a heartbeat.
const rejoinWait = 3 * time.Second

// CallAsNode makes a call under the node's present token.
//
// The servers refuse a disconnected node's updates until it has sent a
// heartbeat, even if it has registered, and do not call it ready until they have
// had one. Nomad would take up to 10 s to try again, so we wait for the heartbeat.
func (l *Link) CallAsNode(ctx context.Context, method string, body rpcwire.Value) (rpcwire.Value, error) {
	giveUp := time.After(rejoinWait + 3*l.View().RoundTrip)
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

// Bounded is for work of our own, which will be tried again, and must not wait
// for ever on a server that hangs. It allows for several slow round trips.
func (l *Link) Bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, 10*l.View().Patience())
}

// Inconclusive reports whether a call is worth making again. A server that has
// just started denies valid tokens for a moment.
func (l *Link) Inconclusive(ctx context.Context, err error) bool {
	return Unanswered(err) || Denied(err) && !l.Confirm(ctx).Up()
}

// Insistence is one of the client's calls that must not fail for want of servers.
type Insistence struct {
	Method string
	// Request is asked before each try.
	Request func(upstream.View) rpcwire.Value
	// StandIn, if set, is asked while the servers are down, and may end the call
	// with a reply.
	StandIn func(upstream.View) rpcwire.Value
	// Reconsider, if set, says when to ask StandIn again.
	Reconsider wait.Source
}

// Insist makes a call until the servers give a verdict. A held call completes as
// soon as they are back, where a failed one would leave Nomad in a backoff of up
// to an hour. stoodIn says that the reply is StandIn's.
func (l *Link) Insist(ctx context.Context, in Insistence) (_ rpcwire.Value, stoodIn bool, _ error) {
	var call *upstream.Call[Reply]
	var sent rpcwire.Value
	defer func() { call.Cancel() }()
	for tries := 0; ; tries++ {
		view := l.Settled(ctx)
		// A watch that was parked through an outage is renewed, if Request now differs.
		if call != nil && Blocks(sent) && !call.Ended() && call.Epoch < view.Epoch && !bytes.Equal(sent, in.Request(view)) {
			call.Cancel()
			call = nil
		}
		if call == nil || call.Ended() {
			request := in.Request(view)
			sent = request
			call = upstream.Start(l.Monitor, func(ctx context.Context) Reply { return NewReply(l.CallAsNode(ctx, in.Method, request)) })
		}
		ended := call.Await(ctx)
		if ended && !l.Inconclusive(ctx, call.Result.Err) {
			return call.Result.Body, false, call.Result.Err
		}

		view = l.View()
		pause, done := min(time.Duration(tries)*250*time.Millisecond, time.Second), call.Done
		var reconsider <-chan struct{}
		if in.Reconsider != nil {
			reconsider = in.Reconsider()
		}
		if view.Down() {
			if pause = heldRetry; in.StandIn != nil {
				if reply := in.StandIn(view); reply != nil {
					return reply, true, nil
				}
			}
		}
		if ended {
			done = nil
		}
		if !wait.For(ctx, pause, view.Changed, done, reconsider) {
			return nil, false, l.Unreachable()
		}
		if !ended && call.Ended() && !l.Inconclusive(ctx, call.Result.Err) {
			return call.Result.Body, false, call.Result.Err
		}
	}
}

// heldRetry is how often a held call is tried though the servers are down.
const heldRetry = 3 * time.Minute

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
