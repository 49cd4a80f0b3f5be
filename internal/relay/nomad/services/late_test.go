package services

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// A server that waits for a leader holds a restart's removal, while its connection is replaced.
func TestARemovalThatLandsLateIsUndone(t *testing.T) {
	for _, held := range []time.Duration{3 * time.Second, 30 * time.Second} {
		// The registration takes the removal's place in the queue, or comes after it has left.
		for _, restart := range []time.Duration{0, 2 * time.Second} {
			run(t, func(t *testing.T, h *harness) {
				id := serviceID(alloc, 1)
				must.NoError(t, h.write(id, 1))
				var sent atomic.Bool
				h.Handle(MethodDelete, func(rpcwire.Value) (rpcwire.Value, error) {
					if !sent.Swap(true) {
						time.AfterFunc(100*time.Millisecond, h.Link.Reconnect)
						time.Sleep(held)
					}
					return h.apply(id, 0)
				})
				must.NoError(t, h.write(id, 0))
				time.Sleep(restart)
				must.NoError(t, h.write(id, 2))

				servers.Pass(2*held + 2*retryEvery)
				h.mu.Lock()
				must.Eq(t, map[string]uint64{id: 2}, h.catalog)
				h.mu.Unlock()
				servers.Pass(2 * lateFor)
				must.SliceEmpty(t, h.log.Entries())
				must.LessEq(t, 10, len(h.Calls(MethodUpsert)))
			})
		}
	}
}
