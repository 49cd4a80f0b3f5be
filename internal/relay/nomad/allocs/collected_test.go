package allocs

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
)

func TestAnEndIsReportedThoughTheClientHasCollectedTheAllocationAndForgottenIt(t *testing.T) {
	for _, end := range []string{"failed", "complete"} {
		for _, collected := range []bool{true, false} {
			asClient(t, func(t *testing.T, c *clientSide) {
				c.Cut()
				c.store(updateOf(failing, end, 0))
				must.Error(t, c.report(updateOf(failing, end, 0)))
				status, told := "running", []string(nil) // the client restores it, and reports itself
				if collected {
					c.store(nil)
					status, told = end, []string{end}
				}
				c.watch.updates.setUnsent(nil) // as a restart does
				c.reconnect()
				c.Link.Node.HeartbeatAccepted(servers.Token)
				c.Go(c.watch.updates.Run)

				must.Eq(t, status, c.fetch(failing)[0].Get("ClientStatus").Text())
				servers.Pass(10 * time.Second)
				must.Eq(t, told, c.told(failing))
			})
		}
	}
}

func TestAnUpdateIsSentThoughTheClientTookItsFailureForSuccess(t *testing.T) {
	for _, row := range []struct {
		said, stored string
		told         []string
	}{
		{"complete", "complete", []string{"complete"}},
		{"failed", "failed", []string{"failed"}},
		{"failed", "running", nil}, // it was failed only by the shutdown
	} {
		asClient(t, func(t *testing.T, c *clientSide) {
			c.Cut()
			c.store(updateOf(failing, row.stored, 0))
			must.Error(t, c.report(updateOf(failing, row.said, 0)))
			c.watch.updates.setUnsent(nil) // as a restart does
			c.watch.updates.retrying.Store(false)
			c.reconnect()
			c.Link.Node.HeartbeatAccepted(servers.Token)
			c.Go(c.watch.updates.Run)

			servers.Pass(time.Minute)
			must.Eq(t, row.told, c.told(failing))
			must.MapEmpty(t, c.watch.updates.unheard.All())
		})
	}
}
