package structs

import "time"

// ControlKind names an emergency control. It is also the code of its warning.
type ControlKind string

// The emergency controls.
const (
	ControlOverride ControlKind = "overridden"
	ControlFreeze   ControlKind = "frozen"
	ControlStop     ControlKind = "stopped"
)

// Control is an override, a freeze, or a stop that the servers have yet to hear
// of. It never holds a value.
type Control struct {
	Kind  ControlKind
	Since time.Time
	By    string // the local user

	// An override has all four, and a stop the first two. One that is Shared
	// reaches every reader of a Consul key, of which these name one.
	AllocID string `json:",omitempty"`
	JobID   string `json:",omitempty"`
	Task    string `json:",omitempty"`
	Query   string `json:",omitempty"`
	Shared  bool   `json:",omitempty"`

	// Until is the end of a freeze. ChangesWaiting counts the queries for which it
	// is known to hold a change back: an upstream that is away may have more.
	Until          time.Time `json:",omitzero"`
	ChangesWaiting int       `json:",omitempty"`
}

// ControlChange is the journal's record of the beginning or the end of a Control.
type ControlChange struct {
	Time  time.Time
	Ended bool
	// By is the local user. It is absent for an end that came by itself, which has a Cause.
	By      string `json:",omitempty"`
	Cause   string `json:",omitempty"`
	Control Control
}

// The types of the task events about controls. A task keeps the last of each pair.
const (
	EventOverridden    = "Template Overridden"
	EventOverrideEnded = "Override Ended"
	EventFrozen        = "Template Frozen"
	EventThawed        = "Template Thawed"
	EventStopped       = "Stopped On Node"
)

// DetailUntil is the key, in the details of EventFrozen, of the end of the freeze.
const DetailUntil = "until"

// NodeEventStopped begins the node event by which the servers hear of a stop.
const NodeEventStopped = "Stopped on the node: "
