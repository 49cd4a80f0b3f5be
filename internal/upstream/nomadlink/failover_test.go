package nomadlink_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func insist(c *servers.Cluster) *servers.Pending {
	return c.Begin(func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
		reply, _, err := c.Link.Insist(ctx, nomadlink.Insistence{Method: "Test.Call", Request: func(upstream.View) rpcwire.Value { return request }})
		return reply, err
	}, rpcwire.Map{}.Value())
}

// noOutage fails if the servers are not up all through the period.
func noOutage(t *testing.T, c *servers.Cluster, before upstream.View, period time.Duration) {
	t.Helper()
	servers.Pass(period)
	after := c.Link.View()
	must.Eq(t, structs.UpstreamUp, after.State)
	must.Eq(t, before.Since, after.Since)
}

func TestOneBadServerIsAFailover(t *testing.T) {
	for name, mode := range map[string]servers.Mode{"dead": servers.Dead, "stalled": servers.Stalled, "cut off from its peers": servers.Leaderless} {
		t.Run(name, func(t *testing.T) {
			servers.Run(t, 3, func(t *testing.T, c *servers.Cluster) {
				// The second time, only one good server is left.
				for range 2 {
					view, bad := c.Link.View(), c.Server(c.Link.Address())
					bad.Set(mode)
					call := insist(c)
					noOutage(t, c, view, 5*time.Second)
					must.NotEq(t, bad.Address, c.Link.Address())
					must.True(t, call.Done())
					must.NoError(t, call.Err)
				}
			})
		})
	}
}

func TestAnElectionIsNoOutage(t *testing.T) {
	servers.Run(t, 3, func(t *testing.T, c *servers.Cluster) {
		view := c.Link.View()
		c.Set(servers.Leaderless)
		call := insist(c)
		noOutage(t, c, view, 3*time.Second)
		must.False(t, call.Done())
		c.Set(servers.Healthy)
		noOutage(t, c, view, time.Minute)
		must.True(t, call.Done())
		must.NoError(t, call.Err)
	})
}

func TestOutagesAreNoticedAndEndInTime(t *testing.T) {
	for mode, limit := range map[servers.Mode]time.Duration{
		servers.Dead: 2 * time.Second, servers.Stalled: 5 * time.Second, servers.Leaderless: 10 * time.Second,
	} {
		servers.Run(t, 3, func(t *testing.T, c *servers.Cluster) {
			c.Set(mode)
			servers.Pass(limit)
			must.True(t, c.Link.View().Down(), must.Sprint("mode ", mode))
			must.False(t, c.Link.Node.Joined())

			// A call is still tried, and ends as it would on stock Nomad.
			began := time.Now()
			_, err := c.Link.Call(t.Context(), "Test.Call", rpcwire.Map{}.Value())
			must.ErrorContains(t, err, map[servers.Mode]string{servers.Dead: "unreachable", servers.Stalled: "EOF", servers.Leaderless: "No cluster leader"}[mode])
			must.Less(t, 41*time.Second, time.Since(began))

			servers.Pass(time.Minute)
			c.Servers[1].Set(servers.Healthy)
			servers.Pass(1500 * time.Millisecond)
			must.True(t, c.Link.View().Recovering(), must.Sprint("mode ", mode))
		})
	}
}

func TestACallIsHeldForHours(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		// By then the node's identity has expired, and only its secret works.
		c.Handle("Test.Call", func(request rpcwire.Value) (rpcwire.Value, error) {
			if request.Get("AuthToken").Text() != servers.Secret {
				return nil, servers.ErrDenied
			}
			return rpcwire.Text("done"), nil
		})
		c.Cut()
		call := insist(c)
		servers.Pass(3 * time.Hour)
		must.False(t, call.Done())
		c.Set(servers.Healthy)
		servers.Pass(time.Second)
		must.True(t, call.Done())
		must.Eq(t, "done", call.Reply.Text())
	})
}

func TestADenialCountsOnlyOnceRecoveryHasEnded(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		deny := func(rpcwire.Value) (rpcwire.Value, error) { return nil, servers.ErrDenied }
		for _, brief := range []bool{true, false} {
			c.Cut()
			c.Handle("Test.Call", deny)
			call := insist(c)
			c.Set(servers.Healthy)
			servers.Pass(8 * time.Second)
			must.False(t, call.Done())
			if brief {
				c.Handle("Test.Call", nil)
			}
			servers.Pass(22 * time.Second)
			must.True(t, call.Done())
			must.Eq(t, !brief, nomadlink.Denied(call.Err))
		}
	})
}

func TestAnUpdateWaitsForTheHeartbeatThatTakesTheNodeBack(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		const method = "Node.UpdateAlloc"
		update := func() *servers.Pending {
			return c.Begin(func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
				return c.Link.CallAsNode(ctx, method, request)
			}, rpcwire.Map{}.Value())
		}
		c.Handle(method, func(rpcwire.Value) (rpcwire.Value, error) {
			return nil, errors.New("node x is not allowed to update allocs while in status disconnected")
		})
		alone := update()
		servers.Pass(5 * time.Second)
		must.True(t, alone.Done())
		must.ErrorContains(t, alone.Err, "not allowed")

		helped := update()
		c.Handle(method, nil)
		c.Link.Node.HeartbeatAccepted(servers.Token)
		servers.Pass(0)
		must.True(t, helped.Done())
		must.NoError(t, helped.Err)
	})
}
