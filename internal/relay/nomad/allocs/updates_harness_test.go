package allocs

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// cluster is Updates and a server with one allocation. Like Nomad's, the server
// takes every update as the whole truth.
type cluster struct {
	*Updates
	t *testing.T

	mu         sync.Mutex
	alloc      rpcwire.Value
	applied    int
	nodeEvents []string
	next       map[string]func(request rpcwire.Value) (errorText string)
}

func newCluster(t *testing.T) *cluster {
	c := &cluster{t: t, next: map[string]func(rpcwire.Value) string{}}
	c.alloc = rpcwire.Map{"DesiredStatus": rpcwire.Text("run")}.Value()
	node := servers.New(t, 1)
	for _, name := range []string{updateMethod, "Alloc.GetAllocs", "Node.EmitEvents"} {
		node.Handle(name, func(request rpcwire.Value) (rpcwire.Value, error) { return c.handle(name, request) })
	}
	node.Tasks.Learn(&allocrunner.Alloc{ID: "a", Tasks: []allocrunner.Task{{Name: "app"}}})
	c.Updates = NewUpdates(node.Link, node.Tasks)
	must.NoError(t, c.report("running"))
	return c
}

// intercept runs hook within the next call of a updateMethod: before an update is
// applied, and after a read has seen the allocation. An error drops the call.
func (c *cluster) intercept(updateMethod string, hook func(request rpcwire.Value) (errorText string)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.next[updateMethod] = hook
}

func (c *cluster) handle(name string, request rpcwire.Value) (rpcwire.Value, error) {
	c.mu.Lock()
	reply, hook := rpcwire.Map{"Allocs": rpcwire.Array(c.alloc)}.Value(), c.next[name]
	delete(c.next, name)
	c.mu.Unlock()
	if hook != nil {
		if errorText := hook(request); errorText != "" {
			return nil, errors.New(errorText)
		}
	}
	c.apply(request)
	return reply, nil
}

func (c *cluster) apply(request rpcwire.Value) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for update := range request.Get("Alloc").Items() {
		c.applied++
		for field, value := range update.Fields() {
			c.alloc = c.alloc.With(field, value)
		}
	}
	for _, events := range request.Get("NodeEvents").Fields() {
		for e := range events.Items() {
			c.nodeEvents = append(c.nodeEvents, e.Get("Message").Text())
		}
	}
}

// stored returns the server's allocation, and how many updates it has had.
func (c *cluster) stored() (alloc rpcwire.Value, updates int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.alloc, c.applied
}

func (c *cluster) set(field string, value rpcwire.Value) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.alloc = c.alloc.With(field, value)
}

// report is an update from the Nomad client.
func (c *cluster) report(status string) error {
	started := rpcwire.Map{"Type": rpcwire.Text("Started"), "Message": rpcwire.Text("started"), "Time": rpcwire.Uint(1)}
	state := rpcwire.Map{"State": rpcwire.Text("running"), "StartedAt": rpcwire.Time(time.Unix(1, 0)), "Events": rpcwire.Array(started.Value())}
	update := rpcwire.Map{"ID": rpcwire.Text("a"), "ClientStatus": rpcwire.Text(status), "TaskStates": rpcwire.Map{"app": state.Value()}.Value()}
	_, err := c.FromClient(c.t.Context(), rpcwire.Map{"Alloc": rpcwire.Array(update.Value())}.Value())
	return err
}

func (c *cluster) mustHave(status string, messages ...string) {
	c.t.Helper()
	alloc, _ := c.stored()
	must.Eq(c.t, status, alloc.Get("ClientStatus").Text())
	must.Eq(c.t, slices.Concat([]string{"started"}, messages), messagesOf(alloc))
}

func messagesOf(alloc rpcwire.Value) (messages []string) {
	for e := range alloc.Get("TaskStates", "app", "Events").Items() {
		messages = append(messages, e.Get("Message").Text())
	}
	return messages
}
