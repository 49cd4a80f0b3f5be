package structs

import "time"

// The keys of the static node meta by which a node announces Holdover. They
// change only when the agent starts, since new meta makes the servers evaluate jobs.
const (
	NodeMetaVersion    = "holdover_version"
	NodeMetaStaleOK    = "holdover_stale_ok"            // "false" if jobs have to opt in
	NodeMetaStaleLimit = "holdover_stale_limit_seconds" // or NoStaleLimit
)

// NoStaleLimit stands for a stale_limit of 0. Unlike "0", a job's >= constraint
// finds it larger than any number.
const NoStaleLimit = "unlimited"

// The keys in the details of Holdover's task events. The values are RFC 3339
// times, by the node's clock.
const (
	DetailSince   = "since"    // when the state began
	DetailLimitAt = "limit_at" // when the oldest answer reaches the limit, if there is one
)

// DetailForecast is the key, in the details of a task's last event, under which its
// node reports to "holdover fleet status". The form of the value may change.
const DetailForecast = "holdover_forecast"

// NodeState is the state of a node, as far as the servers know it.
type NodeState string

// The states, from worst to best. Those that a task can have too mean that the
// node's worst task has it.
const (
	NodeDisconnected NodeState = "disconnected" // the servers do not hear from it
	NodeDenied       NodeState = "denied"
	NodeBlocked      NodeState = "blocked"
	NodeExpired      NodeState = "expired"
	NodeStale        NodeState = "stale"
	NodeUnprotected  NodeState = "unprotected" // it runs without Holdover
	NodeFresh        NodeState = "fresh"
)

// Fleet is the nodes of one region.
type Fleet struct {
	Nodes    []Node // worst first
	Warnings []Warning
}

// Node is one client node.
type Node struct {
	ID    string
	Name  string
	State NodeState
	Since time.Time `json:",omitzero"`
	Cause string    `json:",omitempty"` // why it is not fresh

	// AllocID and Task name the task that State and Cause come from, if one does.
	AllocID string `json:",omitempty"`
	Task    string `json:",omitempty"`

	// RunsOut is what ends first if nothing changes, and RunsOutAt is when. That
	// may be in the past. Both are absent if nothing does.
	RunsOut   Limit     `json:",omitempty"`
	RunsOutAt time.Time `json:",omitzero"`

	// RunsOutSubject names the lease or certificate, if RunsOut is one.
	RunsOutSubject string `json:",omitempty"`

	// Endurance is absent if no outage would cost it anything.
	Endurance *Endurance `json:",omitempty"`

	// Warnings are the node's own, and those about its groups, whatever the State.
	Warnings []Warning `json:",omitempty"`

	// Controls are the emergency controls that it is under, as far as the servers have
	// heard. A stop shows for a day.
	Controls []ControlKind `json:",omitempty"`

	Version string `json:",omitempty"` // Holdover's; absent without it

	// These are Nomad's.
	Status     string
	Datacenter string
	NodePool   string
	NodeClass  string
	Meta       map[string]string
}

// Endurance is a node's first loss, if every upstream went away now or stayed away.
type Endurance struct {
	Cause Cause
	// Seconds is the time until then. For a credential that is being renewed it is
	// about the least, just before a renewal, and MostSeconds is just after one.
	Seconds     int64
	MostSeconds int64 `json:",omitempty"`
	// Subject names the lease or the certificate.
	Subject string `json:",omitempty"`

	AllocID string `json:",omitempty"`
	JobID   string `json:",omitempty"`
	Task    string `json:",omitempty"`
}

// Limit names what bounds an outage: one of these two settings, or another [Cause].
type Limit string

// The limits.
const (
	LimitStale     Limit = "stale_limit"
	LimitLostAfter Limit = "lost_after"
)
