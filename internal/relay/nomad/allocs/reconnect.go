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
			u.editHistory(id, func(h *history) { h.Reconnected, h.Added = time.Now().UnixNano(), h.Added+1 })
		}
	}
	if !changed {
		return fetched
	}
	return fetched.With("Allocs", rpcwire.Array(allocs...))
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
	known, done := u.asOnServers(ctx, ids)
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
		case latest.Get("ClientStatus").Text() == "running":
			batch = append(batch, bare(latest))
		default:
			// It has changed since the servers last heard, so the client reports it.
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
