package nomad

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

const (
	// heartbeatSlack is how late a heartbeat can be on a busy client.
	heartbeatSlack = 15 * time.Second
	// leastGrace is below any heartbeat_grace that servers can work with.
	leastGrace = 2 * time.Second
	leastTTL   = time.Second
)

// These make the client register again, by their last three words. That is the
// one call that takes an expired identity, or a node that the servers have
// collected. A refused heartbeat the client only repeats.
var (
	errIdentityExpired = errors.New("holdover: the node's identity expired in the outage: node not found")
	errForgotten       = errors.New("holdover: the servers refuse the node since the outage: node not found")
)

// nodeHeartbeat forwards the client's heartbeat or registration. It is never
// answered locally: the scheduler's view of the node must stay true.
func (r *Relay) nodeHeartbeat(method string) Handler {
	return func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
		if node := request.Get("Node"); node != nil && r.Registers != nil {
			r.Registers(node)
		}
		due := clock.Instant(r.heartbeat.Swap(0))
		token := request.Get("AuthToken").Text()
		sent := time.Now()
		reply, err := r.Link.Call(ctx, method, request)
		if nomadlink.Lost(err) {
			// We may have changed server under it, and the client would sleep up to 30 s.
			reply, err = r.Link.Call(ctx, method, request)
		}
		if err != nil {
			r.Link.Node.HeartbeatFailed()
			switch {
			case !nomadlink.Denied(err):
			case method == "Node.UpdateStatus" && claims.Read(token).Expired():
				err = errIdentityExpired
			case r.Link.Inconclusive(ctx, err):
				// On a denial the client would forget that it ever registered.
				err = r.Link.Unreachable()
			case method == "Node.UpdateStatus" && clock.Instant(r.accepted.Load()) < r.Link.View().Since:
				err = errForgotten
			}
			return nil, err
		}

		var servers []string
		for server := range reply.Get("Servers").Items() {
			servers = append(servers, server.Get("RPCAdvertiseAddr").Text())
		}
		r.Link.Remember(servers)
		if r.Link.Clock.Now() > due.Add(leastGrace-heartbeatSlack) {
			r.Link.Node.HeartbeatFailed() // it is late, and the servers may have given up on the node
		}
		r.Link.Node.HeartbeatAccepted(cmp.Or(reply.Get("SignedIdentity").Text(), token))
		ttl := time.Duration(reply.Get("HeartbeatTTL").Uint())
		// The servers count from when they got it, and the client from the reply. If
		// that was slow, the next heartbeat would use up the grace by being on time.
		if late := time.Since(sent); late > leastTTL && ttl > leastTTL {
			ttl = max(ttl-late, leastTTL)
			reply = reply.With("HeartbeatTTL", rpcwire.Uint(uint64(ttl)))
		}
		now := r.Link.Clock.Now()
		r.accepted.Store(int64(now))
		r.heartbeat.Store(int64(now.Add(ttl + heartbeatSlack)))
		return r.hideServers(reply), nil
	}
}

// forwardWithoutServers is for a heartbeat that is not known to be the client's.
func (r *Relay) forwardWithoutServers(method string) Handler {
	return func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
		reply, err := r.Link.Call(ctx, method, request)
		return r.hideServers(reply), err
	}
}

// hideServers names the relay as the only server. The client takes its list
// from these replies, and once it has dialled a real server it never returns.
func (r *Relay) hideServers(reply rpcwire.Value) rpcwire.Value {
	relay := rpcwire.Map{"RPCAdvertiseAddr": rpcwire.Text(r.Listener.Addr().String())}
	return reply.With("Servers", rpcwire.Array(relay.Value()))
}

// Escaped reports whether the client has stopped heartbeating through the
// relay, as it does once it is given a server's own address.
func (r *Relay) Escaped() bool {
	due := clock.Instant(r.heartbeat.Load())
	return due != 0 && r.Link.Clock.Now() > due
}
