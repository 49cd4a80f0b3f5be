package site

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/site/catalog"
)

// These bound what a peer can make us keep.
const (
	maxPeers   = 256
	maxRecords = 2000
	maxMessage = 2 << 20
	maxName    = 256
)

// statement is all that a node says of itself. A newer one replaces it whole.
type statement struct {
	Node    string
	Run     string // differs at each start of the agent
	Name    string
	Address string
	Region  string
	Version uint64
	Records []catalog.Record
}

// member is the sender's name in memberlist. Each run is a member of its own, so
// that a node can return on a new address before its old one is found dead.
func (s statement) member() string { return s.Node + "/" + s.Run }

// message is a statement on its way, from its node or by way of another.
type message struct {
	Statement statement
	For       string `json:",omitempty"` // a member that the sender cannot reach
}

// alarm is the whole of a message which says that some peer has not answered a ping.
const alarm = "alarm"

// digest tells a member what the sender has, so that it can send the rest.
type digest struct {
	From     string
	Versions map[string]uint64 // by node
	// Heard is how long ago the sender itself heard each member.
	Heard map[string]time.Duration `json:",omitempty"`
}

func encode(v any) []byte {
	encoded, _ := json.Marshal(v) // of our own plain types
	return encoded
}

func decode(encoded []byte, into any) error {
	if len(encoded) > maxMessage {
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(encoded), maxMessage)
	}
	return json.Unmarshal(encoded, into)
}

func decodeMessage(encoded []byte) (m message, err error) {
	if err := decode(encoded, &m); err != nil {
		return message{}, err
	}
	s := m.Statement
	_, err = netip.ParseAddrPort(s.Address)
	switch {
	case err != nil || s.Node == "" || strings.Contains(s.Node, "/") || s.Version >= 1<<62:
		return message{}, errors.New("it has no valid node, address or version")
	case max(len(s.Node), len(s.Run), len(s.Name), len(s.Region), len(s.Address), len(m.For)) > maxName || len(s.Records) > maxRecords:
		return message{}, fmt.Errorf("it has a name of over %d bytes, or over %d records", maxName, maxRecords)
	case slices.ContainsFunc(s.Records, func(r catalog.Record) bool { return r.NodeID != s.Node || r.ID == "" || r.Port < 0 }):
		return message{}, errors.New("it has a record that is malformed, or not its node's own")
	}
	return m, nil
}

func decodeDigest(encoded []byte) (d digest, err error) {
	if err = decode(encoded, &d); err == nil && len(d.Versions) > maxPeers+1 {
		err = fmt.Errorf("it names over %d nodes", maxPeers)
	}
	return d, err
}
