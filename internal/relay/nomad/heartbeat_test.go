package nomad

import (
	"net"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// unlistened has an address, which is all that a heartbeat's reply needs.
type unlistened struct{ net.Listener }

func (unlistened) Addr() net.Addr { return &net.TCPAddr{} }

func TestADeniedHeartbeatLeadsToRegistrationOnlyAfterAnOutage(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		const heartbeat, register = "Node.UpdateStatus", "Node.Register"
		relay := &Relay{Config: Config{Link: c.Link, Listener: unlistened{}}}
		send := func(method string, serversSay error) error {
			c.Handle(method, func(rpcwire.Value) (rpcwire.Value, error) { return rpcwire.Map{}.Value(), serversSay })
			call := c.Begin(relay.nodeHeartbeat(method), rpcwire.Map{"AuthToken": rpcwire.Text(servers.Token)}.Value())
			servers.Pass(time.Second)
			must.True(t, call.Done())
			return call.Err
		}
		must.NoError(t, send(heartbeat, nil))
		must.True(t, nomadlink.Denied(send(heartbeat, servers.ErrDenied)))

		c.Cut()
		c.Set(servers.Healthy)
		servers.Pass(2 * time.Second)
		must.EqError(t, send(heartbeat, servers.ErrDenied), c.Link.Unreachable().Error())

		servers.Pass(15 * time.Second)
		must.ErrorContains(t, send(heartbeat, servers.ErrDenied), "node not found")
		must.True(t, nomadlink.Denied(send(register, servers.ErrDenied)))

		must.NoError(t, send(register, nil))
		must.True(t, nomadlink.Denied(send(heartbeat, servers.ErrDenied)))
	})
}

// The servers have been counting since they got the heartbeat.
func TestAHeartbeatThatWasHeldUpBringsTheNextForward(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		const heartbeat, ttl = "Node.UpdateStatus", 12 * time.Second
		relay := &Relay{Config: Config{Link: c.Link, Listener: unlistened{}}}
		for heldUp, want := range map[time.Duration]time.Duration{0: ttl, 2 * time.Second: 10 * time.Second, time.Minute: leastTTL} {
			c.Handle(heartbeat, func(rpcwire.Value) (rpcwire.Value, error) {
				time.Sleep(heldUp)
				return rpcwire.Map{"HeartbeatTTL": rpcwire.Uint(uint64(ttl))}.Value(), nil
			})
			call := c.Begin(relay.nodeHeartbeat(heartbeat), rpcwire.Map{"AuthToken": rpcwire.Text(servers.Token)}.Value())
			servers.Pass(2 * time.Minute)
			must.Eq(t, want, time.Duration(call.Reply.Get("HeartbeatTTL").Uint()))
		}
	})
}
