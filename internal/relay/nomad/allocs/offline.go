package allocs

import (
	"context"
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

// Run asks whether the servers use ACLs each time the node joins them.
func (a *Offline) Run(ctx context.Context) {
	wait.Loop(ctx, retryEvery, func(ctx context.Context) bool { return !a.link.Node.Joined() || a.askAboutACLs(ctx) }, a.link.Node.Changed)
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
	reply, err := a.call(ctx, "Alloc.GetAlloc", request)
	if alloc, ok := a.local(request, err)[request.Get("AllocID").Text()]; ok {
		return rpcwire.Map{"Index": alloc.Get("ModifyIndex"), "Alloc": a.updates.Current(alloc)}.Value(), nil
	}
	return reply, err
}

// List handles Alloc.List, when it looks up an ID. Any other list would pass
// this node's allocations off as the cluster's.
func (a *Offline) List(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
	reply, err := a.call(ctx, "Alloc.List", request)
	prefix, namespace := request.Get("Prefix").Text(), request.Get("Namespace").Text()
	var stubs []rpcwire.Value
	for id, alloc := range a.local(request, err) {
		if strings.HasPrefix(id, prefix) && (namespace == "*" || namespace == alloc.Get("Namespace").Text()) {
			stub := a.updates.Current(alloc).Without("Job")
			stubs = append(stubs, stub.With("JobType", alloc.Get("Job", "Type")).With("JobVersion", rpcwire.Uint(alloc.Get("Job", "Version").Uint())))
		}
	}
	if len(stubs) == 0 || prefix == "" || request.Get("Filter").Text() != "" {
		return reply, err
	}
	return rpcwire.Map{"Index": rpcwire.Uint(1), "Allocations": rpcwire.Array(stubs...)}.Value(), nil
}

// call does not wait out a silent link if there could be a local answer.
func (a *Offline) call(ctx context.Context, method string, request rpcwire.Value) (rpcwire.Value, error) {
	call := func(ctx context.Context) (rpcwire.Value, error) { return a.link.Call(ctx, method, request) }
	if a.mayAnswer(request) {
		return a.link.Try(ctx, call)
	}
	return call(ctx)
}

// mayAnswer rules out a blocking query, since an instant answer would make its
// caller spin.
func (a *Offline) mayAnswer(request rpcwire.Value) bool {
	open, _ := a.noACLs.Get("")
	return open && !nomadlink.Blocks(request)
}

// local returns the allocations that may stand in for a failed call.
func (a *Offline) local(request rpcwire.Value, err error) map[string]rpcwire.Value {
	if !nomadlink.Unanswered(err) || !a.mayAnswer(request) {
		return nil
	}
	return a.watch.Stored()
}
