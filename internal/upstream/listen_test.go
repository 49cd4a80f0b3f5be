package upstream_test

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// A doubt would have every parked watch read again each 10 s, on a new connection.
func TestAProbeThatDialsIntoAStallCastsNoDoubtOnOtherConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := node.New(t, policy.Policy{})
		m, stalls := n.Monitor(upstream.Servers), atomic.Bool{}
		n.Go(func(ctx context.Context) {
			m.Run(ctx, func(ctx context.Context, fresh bool) error {
				if fresh {
					<-ctx.Done()
					return ctx.Err()
				}
				listen := m.Dialing()
				if stalls.Swap(false) {
					time.Sleep(m.View().Patience() * 3 / 2)
				}
				near, far := net.Pipe()
				go func() {
					_, _ = far.Write([]byte("leader"))
					_ = far.Close()
				}()
				_, err := io.ReadAll(listen(near))
				return err
			})
		})
		before := m.Settled(t.Context()).Epoch
		stalls.Store(true)
		must.True(t, m.Confirm(t.Context()).Up())
		must.False(t, stalls.Load())
		must.False(t, m.Doubts(before))
	})
}
