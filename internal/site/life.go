package site

import (
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// memberlist's own verdict on a dead member has no bound: it takes longer with
// each member, and each earlier run of an agent is one. So each node pings the
// next one by ID, and raises an alarm if it gets no answer. During an alarm every
// node pings all its peers, and asks the others about a peer that does not answer.
const (
	pingEvery = 3 * time.Second
	// liveFor leaves time for the alarm, and then to ask the others.
	liveFor = pingEvery + 4*watchEvery
)

// signs are when each member's agent last showed that it runs, by its name.
type signs struct {
	mu     sync.Mutex
	direct map[string]time.Time // to this node
	any    map[string]time.Time // to any node
	alarm  time.Time            // when the last was raised
}

func newSigns() *signs { return &signs{direct: map[string]time.Time{}, any: map[string]time.Time{}} }

func (s *signs) note(member string, at time.Time, direct bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if direct && at.After(s.direct[member]) {
		s.direct[member] = at
	}
	if at.After(s.any[member]) {
		s.any[member] = at
	}
}

func (s *signs) noteAlarm() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.alarm = time.Now()
}

func (s *signs) alarmed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.alarm) < liveFor
}

// live returns the members that some node has heard lately, and forgets the rest.
func (s *signs) live(now time.Time) map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := func(_ string, at time.Time) bool { return now.Sub(at) >= liveFor }
	maps.DeleteFunc(s.direct, old)
	maps.DeleteFunc(s.any, old)
	members := map[string]bool{}
	for member := range s.any {
		members[member] = true
	}
	return members
}

// ages returns how long ago this node itself heard each member. What it has only
// been told is left out, or two nodes could keep a dead one alive between them.
func (s *signs) ages() map[string]time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	ages := map[string]time.Duration{}
	for member, at := range s.direct {
		ages[member] = time.Since(at)
	}
	return ages
}

// next returns the live peer that follows this node in a ring of their IDs, or "".
func (g *gossip) next(peers map[string]peer) string {
	ring := slices.DeleteFunc(slices.Sorted(maps.Keys(peers)), func(id string) bool { return !peers[id].Live })
	if len(ring) == 0 {
		return ""
	}
	i, _ := slices.BinarySearch(ring, g.self.Node)
	return ring[i%len(ring)]
}

// raiseAlarm is repeated in each round, so a packet may be lost.
func (g *gossip) raiseAlarm() {
	g.signs.noteAlarm()
	g.lock.Lock()
	members := slices.Collect(maps.Values(g.members))
	g.lock.Unlock()
	for _, m := range members {
		_ = g.list.SendBestEffort(&m.node, []byte(alarm))
	}
}

// ping reports whether the run of the agent that made a statement answers.
func (g *gossip) ping(said statement) bool {
	address, err := netip.ParseAddrPort(said.Address)
	if err == nil {
		_, err = g.list.Ping(said.member(), net.UDPAddrFromAddrPort(address))
	}
	return err == nil
}
