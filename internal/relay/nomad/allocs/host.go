package allocs

import (
	"slices"
	"sync/atomic"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/internal/workload"
)

// Host is what the client has found on its machine. Nomad has no local endpoint
// for that, but it puts all of it in each Node.Register, and in an outage it
// sends one every 15 to 30 s.
type Host struct {
	Tasks     *allocrunner.Registry
	Workloads workload.Source

	node    atomic.Pointer[rpcwire.Value]
	changed wait.Signal
}

// Registers takes in the node of one of the client's registrations.
func (h *Host) Registers(node rpcwire.Value) {
	h.node.Store(&node)
	h.changed.Broadcast()
}

// Changed returns a channel that is closed at the next registration.
func (h *Host) Changed() <-chan struct{} { return h.changed.Next() }

func (h *Host) get(path ...string) rpcwire.Value {
	if node := h.node.Load(); node != nil {
		return node.Get(path...)
	}
	return nil
}

// Name returns the node's, or "".
func (h *Host) Name() string { return h.get("Name").Text() }

// Attribute returns one of the node's, or "".
func (h *Host) Attribute(name string) string { return h.get("Attributes", name).Text() }

// Needed returns the drivers of the tasks that would be started again.
func (h *Host) Needed() (drivers []string) {
	for _, a := range h.Tasks.Allocs() {
		for _, t := range a.Tasks {
			if driver := h.Workloads(a.ID).Task(t.Name).Driver; driver != "" && !a.Stopping && !t.Dead() {
				drivers = append(drivers, driver)
			}
		}
	}
	slices.Sort(drivers)
	return slices.Compact(drivers)
}

// Healthy reports whether the client has called a driver that.
func (h *Host) Healthy(driver string) bool { return h.get("Drivers", driver, "Healthy").Bool() }

// Unready returns those of Needed that are not Healthy.
func (h *Host) Unready() []string { return slices.DeleteFunc(h.Needed(), h.Healthy) }
