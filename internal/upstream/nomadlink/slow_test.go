package nomadlink_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// narrow receives 32 kB a second.
type narrow struct{ net.Conn }

func (c narrow) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), 1024)])
	time.Sleep(time.Duration(n) * time.Second / 32_000)
	return n, err
}

func TestALargeReplyOnASlowLinkIsNoOutage(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		dial := c.Link.Dial
		c.Link.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dial(ctx, network, address)
			return narrow{conn}, err
		}
		c.Link.Reconnect()
		large := strings.Repeat("x", 200_000)
		c.Handle("Large", func(rpcwire.Value) (rpcwire.Value, error) { return rpcwire.Text(large), nil })

		reply, err := c.Link.Call(t.Context(), "Large", rpcwire.Map{}.Value())
		must.NoError(t, err)
		must.Eq(t, len(large), len(reply.Text()))
		must.True(t, c.Link.View().Up())
	})
}

func TestAWatchIsNotRepeatedWhenASlowServerIsHeardAgain(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		insist := func(method string, takes time.Duration) *servers.Pending {
			c.Handle(method, func(rpcwire.Value) (rpcwire.Value, error) {
				time.Sleep(takes)
				return rpcwire.Map{}.Value(), nil
			})
			return c.Begin(func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
				reply, _, err := c.Link.Insist(ctx, nomadlink.Insistence{Method: method, Request: func(upstream.View) rpcwire.Value { return request }})
				return reply, err
			}, rpcwire.Map{"MinQueryIndex": rpcwire.Uint(7)}.Value())
		}
		watch := insist("Watch", 25*time.Second)
		insist("SignOfLife", 20*time.Second)

		c.Set(servers.Stalled)
		c.Link.Poke()
		servers.Pass(19 * time.Second)
		must.True(t, c.Link.View().Down())
		servers.Pass(7 * time.Second)
		must.True(t, watch.Done())
		must.NoError(t, watch.Err)
		must.SliceLen(t, 1, c.Calls("Watch"))
	})
}
