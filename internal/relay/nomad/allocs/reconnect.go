package allocs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// Reconnect takes over the client's part in a reconnect. It returns a reply to
// Alloc.GetAllocs in which no allocation is "unknown". The caller syncs before
// passing that on.
//
// Given an unknown allocation, the client stores it without its job, and a power
// cut or a kill before it is stored again makes the client forget it for good.
// All else that the client does there is to add an event and to report. So it is
// told that the allocation runs, and we owe the servers that report. The debt is
// on disk, since a client that restarts repeats no report that was accepted.
func (u *Updates) Reconnect(fetched rpcwire.Value) rpcwire.Value {
	allocs, changed := slices.Collect(fetched.Get("Allocs").Items()), false
	for i, alloc := range allocs {
		if id := alloc.Get("ID").Text(); unknown(alloc) {
			allocs[i], changed = alloc.With("ClientStatus", rpcwire.Text("running")), true
			u.owed.Set(id, true)
			u.noteFetched(alloc)
			u.editHistory(id, func(h *history) { h.Reconnected, h.Added = time.Now().UnixNano(), h.Added+1 })
		}
	}
	if !changed {
		return fetched
	}
	return fetched.With("Allocs", rpcwire.Array(allocs...))
}

// slowLink is the round trip from which each one counts in a reconnect.
const slowLink = time.Second

// fetchedAlloc is an allocation as the client has just had it from the servers.
type fetchedAlloc struct {
	alloc rpcwire.Value
	at    time.Time
}

func (u *Updates) noteFetched(alloc rpcwire.Value) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.fetched = append(u.fetched, fetchedAlloc{alloc, time.Now()})
}

// takeFetched returns, on a slow link, the allocations that the client has fetched
// within the time that a fetch of ours would take. Stock Nomad reports on the strength
// of that same fetch. On a fast link it costs little to ask the leader again.
func (u *Updates) takeFetched() map[string]rpcwire.Value {
	u.mu.Lock()
	defer u.mu.Unlock()
	recent, roundTrip := map[string]rpcwire.Value{}, u.link.View().RoundTrip
	for _, f := range u.fetched {
		if roundTrip >= slowLink && time.Since(f.at) < roundTrip {
			recent[f.alloc.Get("ID").Text()] = f.alloc
		}
	}
	u.fetched = nil
	return recent
}

// unknown reports whether the servers wait to hear of an allocation that they
// still want.
func unknown(alloc rpcwire.Value) bool {
	return alloc.Get("ClientStatus").Text() == "unknown" && alloc.Get("DesiredStatus").Text() == "run"
}

// payDebts tells the servers that what they last saw running still does, or that
// it has ended and been collected. The caller has the turn.
func (u *Updates) payDebts(ctx context.Context) (done bool) {
	ids := slices.Collect(maps.Keys(u.owed.All()))
	for _, id := range ids {
		delete(u.agreed, id)
	}
	recent := u.takeFetched()
	known, done := u.asOnServers(ctx, slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return recent[id] != nil }))
	maps.Copy(known, recent)
	var batch []rpcwire.Value
	for _, id := range ids {
		latest, reported := u.latest.Get(id)
		switch alloc := known[id]; {
		case alloc == nil && !done: // it could not be fetched
		case alloc != nil && !Finished(alloc) && Finished(latest) && u.watch != nil && u.watch.collected(id):
			batch = append(batch, latest)
		case !unknown(alloc):
			u.owed.Delete(id)
		case !reported:
			batch = append(batch, bare(alloc).With("ClientStatus", rpcwire.Text("running")))
		case u.mayHaveStarted(latest):
			done = false
		case live(latest.Get("ClientStatus").Text()):
			batch = append(batch, bare(latest)) // for a pending one, see restartGrace
		default:
			// It has ended since the servers last heard, so the client reports it.
		}
	}
	if len(batch) > 0 && !u.sendOwn(ctx, batch...) {
		return false
	}
	for _, update := range batch {
		u.owed.Delete(update.Get("ID").Text())
	}
	return done
}
