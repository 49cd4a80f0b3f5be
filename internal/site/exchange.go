package site

import (
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/memberlist"
)

const (
	resendAfter = time.Second
	// messengers is how many members are asked to reach one that we cannot.
	messengers = 2
)

// member is a run of another node that memberlist takes for alive.
type member struct {
	node   memberlist.Node
	has    uint64          // the version of our statement that it was sent
	routed uint64          // the last that others were asked to bring it
	lacks  map[string]bool // other nodes, whose statements it is owed
	busy   bool
	failed time.Time
}

// send gives each member what it lacks, and reports whether all have everything.
// A member that is slow or dead holds up no other.
func (g *gossip) send(wg *sync.WaitGroup) (done bool) {
	own := g.self
	own.Records, own.Version = g.published()
	encoded := sync.OnceValue(func() []byte { return encode(message{Statement: own}) })
	peers := g.peers.All()

	g.lock.Lock()
	defer g.lock.Unlock()
	done = true
	for _, m := range g.members {
		if m.has == own.Version && len(m.lacks) == 0 {
			continue
		}
		if done = false; m.busy || time.Since(m.failed) < resendAfter {
			continue
		}
		m.busy = true
		lacks, outdated := maps.Clone(m.lacks), m.has != own.Version
		clear(m.lacks)
		wg.Go(func() {
			var err error
			if outdated {
				err = g.list.SendReliable(&m.node, encoded())
			}
			for id := range lacks {
				// Passing on the word of one that is silent would keep it from being forgotten.
				if err == nil && peers[id].Live {
					err = g.list.SendReliable(&m.node, encode(message{Statement: peers[id].Said}))
				}
			}
			for _, other := range g.sent(m, own.Version, err) {
				_ = g.list.SendReliable(&other, encode(message{own, m.node.Name})) // the next repair does it too
			}
		})
	}
	return done
}

// sent records a delivery, and returns the members to ask if it has failed.
func (g *gossip) sent(m *member, version uint64, err error) (ask []memberlist.Node) {
	defer g.work.Broadcast()
	g.lock.Lock()
	defer g.lock.Unlock()
	if m.busy = false; err == nil {
		m.has = version
		return nil
	}
	m.failed = time.Now()
	for _, other := range g.members {
		if m.routed != version && other != m && other.has == version && len(ask) < messengers {
			ask = append(ask, other.node)
		}
	}
	if len(ask) > 0 {
		m.routed = version
	}
	return ask
}

func (g *gossip) owe(to, node string) {
	defer g.work.Broadcast()
	g.lock.Lock()
	defer g.lock.Unlock()
	if m := g.members[to]; m != nil && node == g.self.Node {
		m.has = 0
	} else if m != nil {
		m.lacks[node] = true
	}
}

// The rest is what memberlist calls.

func (g *gossip) NotifyMsg(encoded []byte) {
	switch m, err := decodeMessage(encoded); {
	case string(encoded) == alarm:
		g.signs.noteAlarm()
	case err != nil:
		g.Log.Warn("a message from the site is ignored", "error", err)
	case m.Statement.Node == g.self.Node:
		g.overtake(m.Statement.Version)
	default:
		if g.hear(m.Statement) {
			g.signs.note(m.Statement.member(), time.Now(), false)
		}
		if m.For != "" {
			g.owe(m.For, m.Statement.Node)
		}
	}
}

func (g *gossip) LocalState(bool) []byte {
	d := digest{From: g.self.member(), Versions: map[string]uint64{}, Heard: g.signs.ages()}
	for id, p := range g.peers.All() {
		d.Versions[id] = p.Said.Version
	}
	return encode(d)
}

func (g *gossip) MergeRemoteState(encoded []byte, _ bool) {
	d, err := decodeDigest(encoded)
	if err != nil {
		g.Log.Warn("a message from the site is ignored", "error", err)
		return
	}
	g.overtake(d.Versions[g.self.Node])
	if _, version := g.published(); d.Versions[g.self.Node] < version {
		g.owe(d.From, g.self.Node)
	}
	for id, p := range g.peers.All() {
		if name := p.Said.member(); name == d.From {
			g.signs.note(name, time.Now(), true)
		} else if age, heard := d.Heard[name]; heard {
			g.signs.note(name, time.Now().Add(-max(age, 0)), false)
		}
		if p.Live && p.Said.member() != d.From && d.Versions[id] < p.Said.Version {
			g.owe(d.From, id)
		}
	}
}

func (g *gossip) NotifyJoin(node *memberlist.Node) {
	defer g.work.Broadcast()
	g.lock.Lock()
	defer g.lock.Unlock()
	if node.Name != g.self.member() {
		g.members[node.Name] = &member{node: *node, lacks: map[string]bool{}}
	}
}

func (g *gossip) NotifyLeave(node *memberlist.Node) {
	g.lock.Lock()
	defer g.lock.Unlock()
	delete(g.members, node.Name)
}

func (*gossip) NotifyUpdate(*memberlist.Node)   {}
func (*gossip) NodeMeta(int) []byte             { return nil }
func (*gossip) GetBroadcasts(int, int) [][]byte { return nil }
