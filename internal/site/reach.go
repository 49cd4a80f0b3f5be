package site

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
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

// watch judges the peers, once in each watchEvery.
func (g *gossip) watch(ctx context.Context) {
	var exchanges sync.WaitGroup
	defer exchanges.Wait()
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	for round := 0; ; round++ {
		began := time.Now()
		answered, visit := g.check(began, round%int(searchEvery/watchEvery) == 0)
		for _, address := range visit {
			exchanges.Go(func() { g.exchange(address) })
		}
		serversDown, _ := g.Node.Servers(ctx)
		g.judge(g.signs.live(began), answered, serversDown)
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

// finding is what one round has found of a peer.
type finding struct {
	agent  bool // it has answered this node's last ping
	missed bool // it has failed to answer a ping in this round
	host   bool // it is there, with or without the agent
}

// check returns the nodes whose hosts answer, and the addresses to exchange digests with.
func (g *gossip) check(now time.Time, search bool) (answered map[string]bool, visit []string) {
	members, peers, ages := g.memberNames(), g.peers.All(), g.signs.ages()
	next, alarmed := g.next(peers), g.signs.alarmed()
	// While a peer may be hidden, it matters each second whether half the site answers.
	inDoubt := slices.ContainsFunc(slices.Collect(maps.Values(peers)), func(p peer) bool { return p.Unreachable != 0 && !p.Gone && g.Silence != 0 })

	var checks sync.WaitGroup
	findings := map[string]*finding{}
	for id, p := range peers {
		name, found := p.Said.member(), &finding{}
		switch findings[id] = found; {
		case p.Gone && !search && !members[name]:
		case p.Live && members[name] && id != next && !alarmed && !inDoubt:
			// Had it missed a ping, there would be an alarm.
			g.signs.note(name, now.Add(-pingEvery), false)
			found.host = true
		default:
			checks.Go(func() {
				if *found = g.probe(p.Said, ages, inDoubt); found.agent && due(ages, name, pingEvery) {
					g.signs.note(name, now, true)
				}
				if found.missed && id == next {
					g.raiseAlarm()
				}
			})
		}
	}
	checks.Wait()

	var witnesses []string
	answered, ask := map[string]bool{}, false
	for id, found := range findings {
		p := peers[id]
		member := members[p.Said.member()]
		if ask = ask || member && found.missed; found.host {
			answered[id] = true
		}
		switch {
		case member && found.agent:
			witnesses = append(witnesses, p.Said.Address)
		case found.host && (!member || found.missed) && (search || p.Live):
			// memberlist never returns to a member that it has found dead. This also
			// hears an agent that only TCP reaches.
			visit = append(visit, p.Said.Address)
		}
	}
	if ask {
		rand.Shuffle(len(witnesses), func(i, j int) { witnesses[i], witnesses[j] = witnesses[j], witnesses[i] })
		visit = append(visit, witnesses[:min(len(witnesses), messengers)]...)
	}
	return answered, visit
}

// probe pings an agent if that is due. After a missed ping it dials the host too,
// since a ping cannot tell a dead agent from a dead host.
func (g *gossip) probe(said statement, ages map[string]time.Duration, alwaysDial bool) (found finding) {
	var dial sync.WaitGroup
	var knocked bool
	if alwaysDial || due(ages, said.member(), pingEvery+watchEvery) {
		dial.Go(func() { knocked = g.knock(said.Address) })
	}
	pinging := due(ages, said.member(), pingEvery)
	found.missed = pinging && !g.ping(said)
	dial.Wait()
	found.agent = !found.missed
	found.host = knocked || found.agent && (pinging || !alwaysDial)
	return found
}

// due allows half a round, for the time that the rounds take.
func due(ages map[string]time.Duration, member string, after time.Duration) bool {
	age, heard := ages[member]
	return !heard || age > after-watchEvery/2
}

// knock reports whether a host is there. One that refuses is.
func (g *gossip) knock(address string) (answered bool) {
	conn, err := g.network.DialTimeout(address, dialTimeout)
	if err != nil {
		return errors.Is(err, syscall.ECONNREFUSED)
	}
	_ = conn.Close()
	return true
}

// exchange swaps members and digests with a node, unless that is under way.
func (g *gossip) exchange(address string) {
	if _, busy := g.exchanging.LoadOrStore(address, true); !busy {
		defer g.exchanging.Delete(address)
		_, _ = g.list.Join([]string{address}) // the digest shows it if that works
	}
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
