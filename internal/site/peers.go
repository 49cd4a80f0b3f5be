package site

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// lapseTime is how long a peer must be silent before the servers, if they are
// there, count for more than what it had queued.
const lapseTime = 30 * time.Second

// peer is another node of the site.
type peer struct {
	Said   statement
	Site   string
	Heard  clock.Instant
	Gone   bool // its services are hidden
	Lapsed bool

	Live bool `codec:"-"` // the run that made its statement has been heard lately
	// Unreachable is since when its host has not answered, while half the site did.
	Unreachable clock.Instant `codec:"-"`
}

// hear takes a statement, unless we have it or a later one.
func (s *Site) hear(said statement) (taken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, known := s.peers.Get(said.Node)
	if known && p.Said.Version >= said.Version || !known && len(s.peers.All()) >= maxPeers {
		return false
	}
	if p.Gone {
		s.Log.Info("a peer is back", "peer", said.Name, "address", said.Address)
	}
	s.peers.Set(said.Node, peer{Said: said, Site: s.Name, Heard: s.Clock.Now(), Live: true})
	s.changed.Broadcast()
	return true
}

// judge brings the peers' states up to date. members are those that some node
// has heard lately, and answered the nodes whose hosts have just answered.
//
// Silence hides a peer's services only if its host is silent too: tasks outlive
// their agent. And it counts only while half the site answers, since otherwise
// the fault is as likely our own switch's.
func (s *Site) judge(members, answered map[string]bool, serversDown bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	peers, now := s.peers.All(), s.Clock.Now()
	quorum := 2*(len(answered)+1) >= len(peers)+1
	for id, was := range peers {
		p := was
		p.Live = members[p.Said.member()]
		silent := now.Sub(max(p.Heard, s.began))
		switch {
		case p.Live:
			p.Heard, p.Unreachable, p.Gone, p.Lapsed = now, 0, false, false
		case !serversDown && s.Limit != 0 && s.Clock.Since(p.Heard) > s.Limit && silent > lapseTime:
			s.peers.Delete(id)
			s.changed.Broadcast()
			continue
		case answered[id] || !quorum:
			p.Unreachable = 0
		default:
			p.Unreachable = cmp.Or(p.Unreachable, now)
			p.Gone = p.Gone || s.Silence != 0 && now.Sub(p.Unreachable) >= s.Silence
		}
		p.Lapsed = p.Lapsed || !p.Live && !serversDown && silent > lapseTime

		if p.Gone && !was.Gone {
			s.Log.Warn("a peer's host does not answer, so its services are hidden", "peer", p.Said.Name, "address", p.Said.Address)
		}
		switch {
		case p.Gone != was.Gone || p.Lapsed != was.Lapsed:
			s.peers.Set(id, p)
			s.changed.Broadcast()
		case was.Live && !p.Live || int64(p.Heard)/int64(heardGrain) != int64(was.Heard)/int64(heardGrain):
			s.peers.SetLater(id, p)
		default:
			s.peers.Refresh(id, p)
		}
	}
}

// heardGrain spares the disk: what is stored of Heard can be that much too early.
const heardGrain = 10 * time.Minute

// Status returns nil if the node is in no site. unreached are the addresses of
// stale_site_join that have never answered, and problem says why it does not listen.
func (s *Site) Status() (_ *structs.Site, unreached []string, problem string) {
	if s.Name == "" {
		return nil, nil, ""
	}
	out := &structs.Site{Name: s.Name, Peers: []structs.Peer{}}
	for _, p := range s.peers.All() {
		shown := structs.Peer{Name: p.Said.Name, Address: p.Said.Address, State: structs.PeerSilent, LastHeard: s.Clock.Wall(p.Heard)}
		if p.Gone {
			shown.State = structs.PeerGone
		} else if p.Live {
			shown.State = structs.PeerLive
		}
		for _, r := range p.Said.Records {
			if r.Index == 0 {
				shown.Queued++
			}
		}
		out.Peers = append(out.Peers, shown)
	}
	slices.SortFunc(out.Peers, func(a, b structs.Peer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Address, b.Address))
	})

	s.mu.Lock()
	g, problem := s.gossip, s.problem
	s.mu.Unlock()
	if g != nil {
		out.Address, unreached = g.self.Address, g.unreached()
	}
	return out, unreached, problem
}
