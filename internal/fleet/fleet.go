// Package fleet tells the state of every node from what the Nomad servers know:
// each node's status and meta, and the events that Holdover adds to its tasks.
// It only reads, and asks no node.
package fleet

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// States lists the states, worst first.
var States = []structs.NodeState{
	structs.NodeDisconnected, structs.NodeDenied, structs.NodeBlocked, structs.NodeExpired, structs.NodeStale, structs.NodeUnprotected, structs.NodeFresh,
}

var someNamespaces = structs.Warning{
	Code: "some-namespaces",
	Message: `The token may read only some namespaces, so a node shown as fresh may have stale tasks in another. ` +
		`Give it read-job in namespace "*".`,
}

// Read returns the nodes that match a filter, which may be empty.
func Read(ctx context.Context, client *api.Client, filter string) (structs.Fleet, error) {
	matches, err := parseFilter(filter)
	if err != nil {
		return structs.Fleet{}, err
	}
	known, err := servers{client}.read(ctx)
	if err != nil {
		return structs.Fleet{}, err
	}

	var fleet structs.Fleet
	if !known.everyNamespace {
		fleet.Warnings = append(fleet.Warnings, someNamespaces)
	}
	for _, n := range known.nodes {
		judged := judge(n, known)
		if match, err := matches(judged); err != nil {
			return structs.Fleet{}, err
		} else if match {
			fleet.Nodes = append(fleet.Nodes, judged)
		}
	}
	slices.SortFunc(fleet.Nodes, func(a, b structs.Node) int {
		return cmp.Or(worstFirst(a.State, b.State), soonestFirst(a.RunsOutAt, b.RunsOutAt), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	return fleet, nil
}

func worstFirst(a, b structs.NodeState) int {
	return slices.Index(States, a) - slices.Index(States, b)
}

// soonestFirst takes the zero time for never.
func soonestFirst(a, b time.Time) int {
	if a.IsZero() || b.IsZero() {
		return b.Compare(a)
	}
	return a.Compare(b)
}
