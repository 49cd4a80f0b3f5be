package nomadlink

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/nomad-holdover/holdover/internal/wait"
)

var errNoServers = errors.New("no server is known: set client.servers, server_join or Consul auto-join")

// Remember stores the servers' own list of themselves.
func (l *Link) Remember(addresses []string) {
	slices.Sort(addresses)
	if old, _ := l.remembered.Get(l.Region); len(addresses) > 0 && !slices.Equal(old, addresses) {
		l.remembered.Set(l.Region, addresses)
	}
}

// candidates lists every known server, the configured and found ones after
// those that the cluster advertised.
func (l *Link) candidates() []string {
	advertised, _ := l.remembered.Get(l.Region)
	l.mu.Lock()
	others := slices.Concat(l.Finder.Static(), l.found)
	l.mu.Unlock()

	var all []string
	for _, group := range [][]string{advertised, others} {
		for _, i := range rand.Perm(len(group)) {
			if !slices.Contains(all, group[i]) {
				all = append(all, group[i])
			}
		}
	}
	return all
}

// find looks for servers at the start, and again while there is none.
func (l *Link) find(ctx context.Context) {
	complaint := ""
	for first := true; ctx.Err() == nil; first = false {
		if view := l.View(); !first && (!view.Down() || view.Drilling()) {
			select {
			case <-view.Changed:
			case <-ctx.Done():
			}
			continue
		}
		found, err := l.Finder.Find(ctx)
		if len(found) > 0 {
			l.mu.Lock()
			l.found = found
			l.mu.Unlock()
			l.switched.Broadcast()
		}
		if err != nil && ctx.Err() == nil && err.Error() != complaint && l.Settled(ctx).Down() {
			complaint = err.Error()
			l.Log.Warn("could not look for servers everywhere", "error", err)
		}
		wait.For(ctx, l.FindEvery)
	}
}
