package site

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/wait"
)

const (
	watchEvery = time.Second
	// A peer that is gone is only looked for: it joins us itself when it boots.
	searchEvery = 5 * time.Second
	maxJoinGap  = 30 * time.Second
)

// join tries the configured addresses until each has answered, and again while a
// peer is missing, since a name may lead to a new address.
func (g *gossip) join(ctx context.Context) {
	for gap := time.Second; ; gap = min(2*gap, maxJoinGap) {
		var joins sync.WaitGroup
		addresses := g.unreached()
		if slices.ContainsFunc(slices.Collect(maps.Values(g.peers.All())), func(p peer) bool { return !p.Live }) {
			addresses = g.Join
		}
		for _, address := range addresses {
			joins.Go(func() {
				if _, err := g.list.Join([]string{address}); err == nil {
					g.lock.Lock()
					defer g.lock.Unlock()
					g.reached[address] = true
				}
			})
		}
		if joins.Wait(); !wait.For(ctx, gap) {
			return
		}
	}
}

func (g *gossip) unreached() []string {
	g.lock.Lock()
	defer g.lock.Unlock()
	return slices.DeleteFunc(slices.Clone(g.Join), func(address string) bool {
		for _, m := range g.members {
			g.reached[address] = g.reached[address] || m.node.Address() == address
		}
		return g.reached[address]
	})
}

// watch judges the peers. memberlist never returns to a member that it has found
// dead, nor tells a dead agent from a dead host, so those are dialled.
func (g *gossip) watch(ctx context.Context) {
	for searched := (time.Time{}); ctx.Err() == nil; wait.For(ctx, watchEvery) {
		members, peers := g.memberNames(), g.peers.All()
		search := time.Since(searched) >= searchEvery
		if search {
			searched = time.Now()
		}
		// Cut off ourselves, memberlist would take minutes to give up on them all.
		inDoubt := slices.ContainsFunc(slices.Collect(maps.Values(peers)), func(p peer) bool { return p.Unreachable != 0 && !p.Gone && g.Silence != 0 })

		var mu sync.Mutex
		var dials sync.WaitGroup
		answered := map[string]bool{}
		for id, p := range peers {
			live := members[p.Said.member()]
			dials.Go(func() {
				if live && !inDoubt || (!p.Gone || search) && g.knock(p.Said.Address, !live && search) {
					mu.Lock()
					defer mu.Unlock()
					answered[id] = true
				}
			})
		}
		dials.Wait()
		serversDown, _ := g.Node.Servers(ctx)
		g.judge(g.memberNames(), answered, serversDown)
	}
}

// knock reports whether a host is there. One that refuses is.
func (g *gossip) knock(address string, join bool) (answered bool) {
	conn, err := g.network.DialTimeout(address, dialTimeout)
	if err != nil {
		return errors.Is(err, syscall.ECONNREFUSED)
	}
	if _ = conn.Close(); join {
		_, _ = g.list.Join([]string{address}) // it shows among the members if that works
	}
	return true
}

func (g *gossip) memberNames() map[string]bool {
	g.lock.Lock()
	defer g.lock.Unlock()
	names := map[string]bool{}
	for name := range g.members {
		names[name] = true
	}
	return names
}
