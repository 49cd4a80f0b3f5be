package query

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestAFirstReadBesideAStuckWatchIsBlockedOnlyIfNothingCanBeServed(t *testing.T) {
	began := clock.Instant(time.Hour)
	w := World{
		Now: began.Add(time.Minute), Asker: Asker{Policy: policy.Policy{StaleOK: true}, Stage: Running, Started: true},
		Upstream: Health{Down: true, Healthy: began, Grace: time.Second},
	}
	s := State{
		Outage:  Outage{Since: began},
		Tries:   []Try{{ID: 1, Mode: Block, Began: began}, {ID: 2, Began: w.Now}},
		Waiters: []Waiter{{Kind: FirstRead, Try: 2, Since: w.Now}},
	}
	must.Eq(t, structs.StateBlocked, s.Show(w).State)
	s.Answer = &Summary{Content: servicecache.Sum("cached")}
	must.Eq(t, structs.StateStale, s.Show(w).State)
}
