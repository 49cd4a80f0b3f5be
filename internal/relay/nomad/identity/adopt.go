package identity

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// Run signs once for each allocation that started before Holdover did, so that
// there is something to replay, until ctx ends.
func (s *Signer) Run(ctx context.Context) {
	for ctx.Err() == nil {
		changed, joined := s.tasks.Changed(), s.link.Node.Changed()
		var again <-chan time.Time
		for _, a := range s.tasks.Allocs() {
			if stored, _ := s.table.Get(a.ID); !stored.Whole && a.Protected() && a.Started() && s.link.Node.Joined() && !s.adopt(ctx, a.ID) {
				again = time.After(upstream.Recovery)
			}
		}
		select {
		case <-changed:
		case <-joined:
		case <-again:
		case <-ctx.Done():
		}
	}
}

func (s *Signer) adopt(ctx context.Context, id string) (done bool) {
	alloc, ok := s.watch.Stored()[id]
	if !ok {
		return false
	}
	var reply rpcwire.Value
	if wanted := identitiesOf(alloc); len(wanted) > 0 {
		var err error
		if reply, err = s.link.CallAsNode(ctx, method, rpcwire.Map{"Identities": rpcwire.Array(wanted...)}.Value()); err != nil {
			return false
		}
	}
	s.remember(id, reply, handOver{fresh: true})
	return true
}

// identitiesOf lists what the client asks for when it restores an allocation.
func identitiesOf(alloc rpcwire.Value) (wanted []rpcwire.Value) {
	add := func(workloadType uint64, workload, identity rpcwire.Value) {
		if !identity.Absent() {
			wanted = append(wanted, rpcwire.Map{
				"AllocID":            alloc.Get("ID"),
				"WorkloadType":       rpcwire.Uint(workloadType),
				"WorkloadIdentifier": workload.Get("Name"),
				"IdentityName":       identity.Get("Name"),
			}.Value())
		}
	}
	group := allocs.Group(alloc)
	services := slices.Collect(group.Get("Services").Items())
	for task := range group.Get("Tasks").Items() {
		services = slices.AppendSeq(services, task.Get("Services").Items())
		for identity := range task.Get("Identities").Items() {
			add(workloadTask, task, identity)
		}
	}
	for _, service := range services {
		add(workloadService, service, service.Get("Identity"))
	}
	return wanted
}
