package nomadlink

import (
	"cmp"
	"crypto/subtle"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

const keptTokens = 4

// credentials are how the client proves that it is this node.
type credentials struct {
	ID      string
	Secret  string
	Current string   // the node's token; before Nomad 1.11, the secret
	Tokens  []string // newest first; calls under way may carry older ones
}

// Node tells the client's own calls from anyone else's. Any local process can
// reach the relay, and only the client's calls may be queued, replayed or sent
// again under the node's token.
type Node struct {
	secretFile string
	table      *durable.Table[credentials]
	changed    wait.Signal
	heartbeats wait.Signal

	mu      sync.Mutex
	creds   credentials
	joined  bool
	stay    uint64
	contact time.Time
}

func openNode(file *durable.File, stateDir string) *Node {
	n := &Node{secretFile: filepath.Join(stateDir, "secret-id"), table: durable.NewTable[credentials](file, durable.Node)}
	n.creds, _ = n.table.Get("")
	return n
}

// Sent reports whether a request comes from the client itself. Registrations
// and allocation watches carry the node's secret, and so vouch for their token.
func (n *Node) Sent(request rpcwire.Value) bool {
	token := request.Get("AuthToken").Text()
	id, secret := request.Get("NodeID").Text(), request.Get("SecretID").Text()
	if node := request.Get("Node"); node != nil {
		id, secret = node.Get("ID").Text(), node.Get("SecretID").Text()
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	if secret != "" && !same(secret, n.creds.Secret) {
		if stored, _ := os.ReadFile(n.secretFile); same(secret, strings.TrimSpace(string(stored))) {
			n.saveLocked(credentials{ID: id, Secret: secret})
		}
	}
	known := same(token, n.creds.Secret) || slices.ContainsFunc(n.creds.Tokens, func(t string) bool { return same(t, token) })
	vouched := same(secret, n.creds.Secret)
	if vouched && !known && token != "" {
		n.saveLocked(n.creds.with(token))
	}
	if (known || vouched) && n.contact.IsZero() {
		n.contact = time.Now()
	}
	return known || vouched
}

// FirstContact is when the client first spoke, which it does just before it
// restores its allocations.
func (n *Node) FirstContact() time.Time {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.contact
}

// HeartbeatAccepted records the client's heartbeat or registration, and the
// token that it will use from now on.
func (n *Node) HeartbeatAccepted(token string) {
	defer n.table.Sync()
	defer n.heartbeats.Broadcast()
	n.mu.Lock()
	defer n.mu.Unlock()
	if token != "" && token != n.creds.Current {
		creds := n.creds.with(token)
		creds.Current = token
		n.saveLocked(creds)
	}
	if !n.joined {
		n.joined, n.stay = true, n.stay+1
		n.changed.Broadcast()
	}
}

// HeartbeatFailed records that the servers may no longer count on this node.
func (n *Node) HeartbeatFailed() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.joined = false
}

// Joined reports whether the last heartbeat was accepted, with no outage since.
func (n *Node) Joined() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.joined
}

// Stay numbers the present stretch of heartbeats that were all on time. It is
// zero when the node is not Joined.
func (n *Node) Stay() uint64 {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.joined {
		return 0
	}
	return n.stay
}

// Changed returns a channel that is closed when the node joins, or its
// credentials change.
func (n *Node) Changed() <-chan struct{} { return n.changed.Next() }

// ID is empty until the client has first registered.
func (n *Node) ID() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.creds.ID
}

// tokens returns what to try, in order. The secret still works when the node's
// identity has expired in a long outage.
func (n *Node) tokens() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Compact([]string{cmp.Or(n.creds.Current, n.creds.Secret), n.creds.Secret})
}

func (n *Node) saveLocked(creds credentials) {
	n.creds = creds
	n.table.Set("", creds)
	n.changed.Broadcast()
}

func (c credentials) with(token string) credentials {
	if !slices.Contains(c.Tokens, token) {
		c.Tokens = append([]string{token}, c.Tokens[:min(len(c.Tokens), keptTokens-1)]...)
	}
	return c
}

func same(a, b string) bool { return a != "" && subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
