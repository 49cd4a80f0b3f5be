package scenario

import (
	"fmt"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// ServersSeeNode holds if the servers give the node that status.
func ServersSeeNode(t *testing.T, client *cluster.Client, want string) Condition {
	return func() error {
		node, err := client.Node(t.Context())
		if err == nil && node.Status != want {
			err = fmt.Errorf("the node is %s, want %s", node.Status, want)
		}
		return err
	}
}

// ServersSeeLatestStart holds if the servers know of each task's present process.
func ServersSeeLatestStart(t *testing.T, tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		alloc, err := task.Allocation(t.Context())
		if err != nil {
			return err
		}
		state := alloc.TaskStates[task.Name]
		if state == nil || state.State != "running" || alloc.ClientStatus != api.AllocClientStatusRunning {
			return fmt.Errorf("is %s to the servers", alloc.ClientStatus)
		}
		return nil
	})
}

// ServersHaveEvent holds once the servers' record of each task has an event of
// that type. It is quicker than the command, for waits that are timed.
func ServersHaveEvent(t *testing.T, eventType string, tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		state, err := task.State(t.Context())
		if err != nil {
			return err
		}
		for _, e := range state.Events {
			if e.Type == eventType {
				return nil
			}
		}
		return fmt.Errorf("has no event %q", eventType)
	})
}

// ServersSayAlloc holds if each task's allocation has that client status.
func ServersSayAlloc(t *testing.T, want string, tasks ...*cluster.Task) Condition {
	return EachTask(tasks, func(task *cluster.Task) error {
		alloc, err := task.Allocation(t.Context())
		if err == nil && alloc.ClientStatus != want {
			err = fmt.Errorf("is %s on the servers, want %s", alloc.ClientStatus, want)
		}
		return err
	})
}

// NomadCatalogIs holds if the servers have exactly these services, once each.
func NomadCatalogIs(c *cluster.Cluster, want ...string) Condition {
	return func() error {
		namespaces, _, err := c.API().Services().List(nil)
		if err != nil {
			return err
		}
		var got []string
		for _, namespace := range namespaces {
			for _, service := range namespace.Services {
				instances, _, err := c.API().Services().Get(service.ServiceName, nil)
				if err != nil {
					return err
				}
				for range instances {
					got = append(got, service.ServiceName)
				}
			}
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			return fmt.Errorf("the servers have the services %v, want %v", got, want)
		}
		return nil
	}
}
