package allocs

import (
	"context"
	"fmt"
	"strings"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// Offline lets stock `nomad alloc status` answer on a node that is cut
// off, for that node's allocations.
//
// It does so only in a cluster without ACLs. With them it is the servers that
// say who may see an allocation, and we could not learn of a revoked token.
// There an operator gets the same answers with a local token.
type Offline struct {
	link    *nomadlink.Link
	watch   *Watch
	updates *Updates
	noACLs  *durable.Table[bool]
}

// NewOffline returns Offline.
func NewOffline(link *nomadlink.Link, watch *Watch, updates *Updates) *Offline {
	return &Offline{link, watch, updates, durable.NewTable[bool](link.File, durable.ACLsDisabled)}
}

// Run asks whether the servers use ACLs, once on each connection: a server
// changes that only when it restarts.
func (a *Offline) Run(ctx context.Context) {
	var asked <-chan struct{}
	wait.Loop(ctx, retryEvery, func(ctx context.Context) bool {
		connection := a.link.Switched()
		if !a.link.Node.Joined() || connection == asked {
			return true
		}
		if a.askAboutACLs(ctx) {
			asked = connection
		}
		return asked == connection
	}, a.link.Node.Changed, a.link.Switched)
}

func (a *Offline) askAboutACLs(ctx context.Context) (answered bool) {
	ctx, cancel := a.link.Bounded(ctx)
	defer cancel()
	reply, err := a.link.Call(ctx, "ACL.WhoAmI", rpcwire.Map{"Region": rpcwire.Text(a.link.Region)}.Value())
	if nomadlink.Unanswered(err) {
		return false
	}
	disabled := reply.Get("Identity", "ACLToken", "AccessorID").Text() == "acls-disabled"
	if was, _ := a.noACLs.Get(""); was != disabled {
		a.noACLs.Set("", disabled)
	}
	return true
}

// Get handles Alloc.GetAlloc.
func (a *Offline) Get(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	return a.answer(ctx, "Alloc.GetAlloc", request)
}

// List handles Alloc.List.
func (a *Offline) List(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	return a.answer(ctx, "Alloc.List", request)
}

func (a *Offline) answer(ctx context.Context, method string, request rpcwire.Value) (rpcwire.Value, error) {
	reply, err := a.call(ctx, method, request)
	switch open, _ := a.noACLs.Get(""); {
	case !nomadlink.Unanswered(err):
	case !open:
		err = fmt.Errorf("%w; for this node's own allocations, `export NOMAD_TOKEN=$(holdover token)` makes this command work", err)
	default:
		if own := a.Own(method, request); own != nil {
			return own, nil
		}
	}
	return reply, err
}

// Own answers a call that looks up one of this node's allocations by its ID, and
// returns nil for any other. A list would pass these off as the cluster's, and an
// instant answer to a blocking query would make its caller spin.
func (a *Offline) Own(method string, request rpcwire.Value) rpcwire.Value {
	if alloc := a.watch.Stored(request.Get("AllocID").Text()); alloc != nil && method == "Alloc.GetAlloc" && !nomadlink.Blocks(request) {
		return rpcwire.Map{"Index": alloc.Get("ModifyIndex"), "Alloc": a.updates.Current(alloc)}.Value()
	}

	prefix, namespace := request.Get("Prefix").Text(), request.Get("Namespace").Text()
	var stubs []rpcwire.Value
	for id := range a.watch.stored.All() {
		if !strings.HasPrefix(id, prefix) {
			continue
		}
		if alloc := a.watch.Stored(id); alloc != nil && (namespace == "*" || namespace == alloc.Get("Namespace").Text()) {
			stub := a.updates.Current(alloc).Without("Job")
			stubs = append(stubs, stub.With("JobType", alloc.Get("Job", "Type")).With("JobVersion", rpcwire.Uint(alloc.Get("Job", "Version").Uint())))
		}
	}
	if method != "Alloc.List" || len(stubs) == 0 || prefix == "" || request.Get("Filter").Text() != "" || nomadlink.Blocks(request) {
		return nil
	}
	return rpcwire.Map{"Index": rpcwire.Uint(1), "Allocations": rpcwire.Array(stubs...)}.Value()
}

// call does not wait out a silent link if there could be a local answer.
func (a *Offline) call(ctx context.Context, method string, request rpcwire.Value) (rpcwire.Value, error) {
	call := func(ctx context.Context) (rpcwire.Value, error) { return a.link.Call(ctx, method, request) }
	if open, _ := a.noACLs.Get(""); open && !nomadlink.Blocks(request) {
		return a.link.Try(ctx, call)
	}
	return call(ctx)
}
