package fleet

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// heartbeatMissed is the node event that the servers add when they lose a node,
// and again at every heartbeat that a disconnected node misses.
const heartbeatMissed = "Node heartbeat missed"

// returnEvents are the node events for a node that is back after it was down.
var returnEvents = []string{"Node re-registered", "Node reregistered by heartbeat"}

// An allocState is a change of client status that the servers made themselves.
type allocState struct {
	Value string
	Time  time.Time
}

// present leaves out the lost allocations that are known to have ended. A node
// that is still away runs the others.
func present(node *api.Node, allocs []alloc) []alloc {
	var returned int64
	for _, e := range node.Events {
		if slices.Contains(returnEvents, e.Message) {
			returned = e.Timestamp.UnixNano()
		}
	}
	return slices.DeleteFunc(allocs, func(a alloc) bool {
		return a.ClientStatus == api.AllocClientStatusLost && (!missing(node) || a.ModifyTime < returned)
	})
}

// missing reports whether the servers have stopped hearing from a node.
func missing(node *api.Node) bool {
	return node.Status == api.NodeStatusDisconnected || node.Status == api.NodeStatusDown
}

// witness picks the allocation whose states tell when its node was missed.
func witness(allocs []alloc) (_ alloc, found bool) {
	for _, status := range []string{api.AllocClientStatusUnknown, api.AllocClientStatusLost} {
		marked := slices.DeleteFunc(slices.Clone(allocs), func(a alloc) bool { return a.ClientStatus != status })
		if len(marked) > 0 {
			return slices.MaxFunc(marked, func(a, b alloc) int {
				return cmp.Or(cmp.Compare(a.ModifyTime, b.ModifyTime), cmp.Compare(a.ID, b.ID))
			}), true
		}
	}
	return alloc{}, false
}

// missedAt returns when the servers lost a node. The states of its witness come
// first, since they alone stand still, and the servers count lost_after from
// them. The status comes last, since a drain also moves its time.
func missedAt(node *api.Node, states []allocState) time.Time {
	var marked time.Time
	for _, state := range slices.Backward(states) {
		if state.Value == api.AllocClientStatusUnknown || state.Value == api.AllocClientStatusLost {
			marked = state.Time
		}
		if state.Value != api.AllocClientStatusLost { // an allocation may be unknown before it is lost
			break
		}
	}
	if !marked.IsZero() {
		return marked.UTC().Truncate(time.Second)
	}
	for _, e := range slices.Backward(node.Events) {
		if e.Message == heartbeatMissed && missing(node) {
			return e.Timestamp.UTC().Truncate(time.Second)
		}
	}
	return time.Unix(node.StatusUpdatedAt, 0).UTC()
}
