package upstream_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var errRefused = errors.New("refused")

func until(m *upstream.Monitor, state structs.UpstreamState) time.Duration {
	start := time.Now()
	for view := m.View(); view.State != state; view = m.View() {
		<-view.Changed
	}
	return time.Since(start)
}

func TestAnOutageGoesThroughRecovering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{})
		u := n.Upstream(upstream.Servers)
		u.Fail(errRefused)
		must.True(t, u.Confirm(t.Context()).Down())
		time.Sleep(time.Hour)
		must.Between(t, time.Hour, n.Clock.Since(u.View().Healthy), time.Hour+2*time.Second)

		u.Fail(nil)
		must.LessEq(t, time.Second, until(u.Monitor, structs.UpstreamRecovering))
		must.Between(t, upstream.Recovery, until(u.Monitor, structs.UpstreamUp), upstream.Recovery+2*time.Second)
	})
}

func TestAStallIsNoticedAndItsEndToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{})
		m, stalled := n.Monitor(upstream.Servers), atomic.Bool{}
		n.Go(func(ctx context.Context) {
			m.Run(ctx, func(ctx context.Context, _ bool) error {
				if stalled.Load() {
					<-ctx.Done() // for good, as after dropped packets
				}
				return ctx.Err()
			})
		})
		m.Settled(t.Context())
		stalled.Store(true)
		must.Less(t, 5*time.Second, until(m, structs.UpstreamDown))
		must.StrContains(t, m.View().Cause, "no answer")
		time.Sleep(time.Minute)
		stalled.Store(false)
		must.LessEq(t, time.Second, until(m, structs.UpstreamRecovering))
	})
}

func TestAPeersReturnEndsTheWaitForProbesThatAreLost(t *testing.T) {
	for name, verdict := range map[string]error{"answered": nil, "refused": errRefused} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := node.New(t, policy.Policy{})
				peer, m := n.Monitor(upstream.Servers), n.Monitor(upstream.ID{Kind: structs.KindVault, Name: "default"})
				peer.Peers = []*upstream.Monitor{peer, m}
				stalled, dialed := atomic.Bool{}, make(chan struct{}, 1)
				n.Go(func(ctx context.Context) { peer.Run(ctx, func(context.Context, bool) error { return errRefused }) })
				n.Go(func(ctx context.Context) {
					m.Run(ctx, func(ctx context.Context, fresh bool) error {
						switch {
						case stalled.Load():
							if fresh {
								dialed <- struct{}{}
							}
							<-ctx.Done() // for good, as after dropped packets
						case fresh:
							return verdict
						}
						return ctx.Err()
					})
				})
				m.Settled(t.Context())
				must.True(t, peer.Settled(t.Context()).Down())
				stalled.Store(true)
				<-dialed

				stalled.Store(false)
				returned, changed := time.Now(), m.Changed()
				peer.Answered()
				<-changed
				must.Eq(t, 0, time.Since(returned))
				must.Eq(t, verdict != nil, m.View().Down())
			})
		})
	}
}

func TestAnElectionIsNoOutageButLostQuorumIs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := node.New(t, policy.Policy{}).Upstream(upstream.Servers)
		u.Fail(upstream.ErrNoLeader)
		time.Sleep(4 * time.Second)
		must.Eq(t, structs.UpstreamUp, u.View().State)
		must.False(t, u.View().Up())
		u.Fail(nil)
		must.True(t, u.Confirm(t.Context()).Up())

		u.Fail(upstream.ErrNoLeader)
		must.Between(t, 4*time.Second, until(u.Monitor, structs.UpstreamDown), 6*time.Second)
	})
}

func TestFailingRequestsCauseFewProbes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{})
		m, probes := n.Monitor(upstream.Servers), atomic.Int64{}
		n.Go(func(ctx context.Context) { m.Run(ctx, func(context.Context, bool) error { probes.Add(1); return nil }) })
		for range 100 {
			n.Go(func(ctx context.Context) {
				for ctx.Err() == nil {
					m.Confirm(ctx)
				}
			})
		}
		time.Sleep(10 * time.Second)
		must.Between(t, 10, probes.Load(), 52)
	})
}

func TestADrillEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := node.New(t, policy.Policy{}).Upstream(upstream.Servers)
		u.Drill(time.Minute)
		must.True(t, u.View().Down() && u.View().Drilling())
		must.Between(t, time.Minute, until(u.Monitor, structs.UpstreamRecovering), time.Minute+2*time.Second)
		must.False(t, u.View().Drilling())
	})
}

func TestAnOutageGoesOnAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{})
		u := n.Upstream(upstream.Servers)
		u.Fail(errRefused)
		before := u.Confirm(t.Context())
		time.Sleep(time.Hour)

		m := n.Monitor(upstream.Servers)
		must.False(t, m.View().Up())
		n.Go(func(ctx context.Context) { m.Run(ctx, func(context.Context, bool) error { return errRefused }) })
		after := m.Settled(t.Context())
		must.True(t, after.Down())
		must.Eq(t, before.Since, after.Since)
		must.Eq(t, before.Healthy, after.Healthy)
	})
}

func TestRecoveryAfterARestartTakesItsFullTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{})
		u := n.Upstream(upstream.Servers)
		u.Fail(errRefused)
		time.Sleep(time.Hour)
		must.GreaterEq(t, upstream.Recovery, until(n.Upstream(upstream.Servers).Monitor, structs.UpstreamUp))
	})
}
