package nomadlink_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// Calls take turns to open streams, which must not keep any behind one that is parked.
func TestEveryCallOfABurstArrivesAndGetsItsOwnReply(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		const burst = 1000
		changed := make(chan struct{})
		c.Handle("Test.Call", func(request rpcwire.Value) (rpcwire.Value, error) {
			if request.Get("N").Uint()%2 == 0 {
				<-changed
			}
			return request, nil
		})
		var calls sync.WaitGroup
		for n := range uint64(burst) {
			calls.Go(func() {
				reply, err := c.Link.Call(context.Background(), "Test.Call", rpcwire.Map{"N": rpcwire.Uint(n)}.Value())
				if got := reply.Get("N").Uint(); err != nil || got != n {
					t.Errorf("call %d got %d, %v", n, got, err)
				}
			})
		}
		servers.Pass(time.Second)
		arrived := len(c.Calls("Test.Call"))
		close(changed)
		calls.Wait()
		must.Eq(t, burst, arrived)
	})
}
