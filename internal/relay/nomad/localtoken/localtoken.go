// Package localtoken lets an operator use the stock `nomad alloc` commands on a
// node that is cut off, in a cluster with ACLs.
//
// The client asks the servers what a token may do. For ours, we answer in their
// place, and no call that carries one is passed on. Tokens live in memory, so
// they end with the agent.
package localtoken

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	prefix = "holdover-local-"
	// The client applies these only to allocations that it runs itself.
	rules = `namespace "*" { capabilities = ["read-job", "read-logs", "read-fs", "alloc-lifecycle", "alloc-exec", "alloc-node-exec"] }`
)

// Nomad acts on the text of this error.
var errDenied = errors.New("Permission denied") //nolint:staticcheck // Nomad's wording

// Allocs answers for the node's own allocations, and returns nil for any other.
type Allocs interface {
	Own(method string, request rpcwire.Value) rpcwire.Value
}

// Issuer is safe for concurrent use.
type Issuer struct {
	allocs Allocs
	// policy has a colon, which the name of a real one cannot. The rest is
	// random, since a real token may name a policy that does not exist.
	policy string

	mu     sync.Mutex
	issued map[[sha256.Size]byte]structs.LocalToken
}

// New returns an Issuer.
func New(allocs Allocs) *Issuer {
	return &Issuer{allocs: allocs, policy: "holdover:" + rand.Text(), issued: map[[sha256.Size]byte]structs.LocalToken{}}
}

// Issue returns a new token, and what may be recorded of it.
func (i *Issuer) Issue(ttl time.Duration) (secret string, token structs.LocalToken) {
	now := time.Now()
	secret, token = prefix+rand.Text(), structs.LocalToken{AccessorID: strings.ToLower(rand.Text()[:16]), Issued: now, Expires: now.Add(ttl)}
	i.mu.Lock()
	defer i.mu.Unlock()
	maps.DeleteFunc(i.issued, func(_ [sha256.Size]byte, t structs.LocalToken) bool { return now.After(t.Expires) })
	i.issued[sha256.Sum256([]byte(secret))] = token
	return secret, token
}

// Answer answers a call that carries a token of this kind, valid or not, or
// that asks for their policy.
func (i *Issuer) Answer(method string, request rpcwire.Value) (reply rpcwire.Value, ours bool, _ error) {
	// The client asks for a token's policies under its own name.
	if method == "ACL.GetPolicies" && slices.ContainsFunc(slices.Collect(request.Get("Names").Items()), func(name rpcwire.Value) bool { return name.Text() == i.policy }) {
		policy := rpcwire.Map{"Name": rpcwire.Text(i.policy), "Rules": rpcwire.Text(rules), "ModifyIndex": rpcwire.Uint(1)}
		return rpcwire.Map{"Policies": rpcwire.Map{i.policy: policy.Value()}.Value()}.Value(), true, nil
	}
	secret := request.Get("AuthToken").Text()
	if !strings.HasPrefix(secret, prefix) {
		return nil, false, nil
	}
	i.mu.Lock()
	token, known := i.issued[sha256.Sum256([]byte(secret))]
	i.mu.Unlock()

	live := known && time.Now().Before(token.Expires)
	switch {
	case method == "ACL.WhoAmI":
		// On an error the client would go on with what it was last told.
		expires := time.Unix(1, 0)
		if live {
			expires = time.Now().Add(time.Until(token.Expires))
		}
		described := rpcwire.Map{
			"AccessorID": rpcwire.Text(token.AccessorID), "Name": rpcwire.Text("holdover token"), "Type": rpcwire.Text("client"),
			"Policies": rpcwire.Array(rpcwire.Text(i.policy)), "ExpirationTime": rpcwire.Time(expires),
		}
		reply = rpcwire.Map{"Identity": rpcwire.Map{"ACLToken": described.Value()}.Value()}.Value()
	case live:
		// Refused Node.GetNode, `logs` and `exec` stay with the agent that they were given.
		reply = i.allocs.Own(method, request)
	}
	if reply == nil {
		return nil, true, errDenied
	}
	return reply, true, nil
}
