package structs

import "time"

// Site is the nodes that share their services with this one.
type Site struct {
	Name    string
	Address string `json:",omitempty"` // this node's; absent while it does not listen
	Peers   []Peer
}

// Peer is another node of the site.
type Peer struct {
	Name      string
	Address   string
	State     PeerState
	LastHeard time.Time
	Queued    int // its writes that the servers do not have
}

// PeerState says what becomes of a peer's services.
type PeerState string

// The states of a peer.
const (
	PeerLive   PeerState = "live"
	PeerSilent PeerState = "silent" // its agent does not answer; its services stay
	PeerGone   PeerState = "gone"   // its host does not either; its services are hidden
)
