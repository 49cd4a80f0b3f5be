package structs

import "time"

// The types of the task events that Holdover adds to Nomad's own.
const (
	EventStale   = "Template Stale"
	EventFresh   = "Template Fresh"
	EventExpired = "Template Expired"
	EventBlocked = "Template Blocked"
	EventDenied  = "Template Denied"
	EventRevived = "Revived"
)

// Outage is one entry of the journal. A link that drops again before it has
// fully recovered continues the same outage.
type Outage struct {
	Kind  Kind
	Name  string
	Start time.Time
	End   time.Time `json:",omitzero"` // absent while it lasts
	// Seconds is its length so far. Steps of the clock do not change it.
	Seconds int64
	Cause   string
	Drill   bool
	Partial bool `json:",omitempty"` // the upstream was up, and failed only some queries
	Drops   int  // how often the link went down
	Tasks   []OutageTask
}

// OutageTask is how one task fared in an outage.
type OutageTask struct {
	AllocID string
	JobID   string
	Task    string
	Worst   State
	Outcome Outcome `json:",omitempty"` // absent while the outage lasts and the task runs on
}

// Outcome is how an outage ended for a task.
type Outcome string

// The outcomes.
const (
	OutcomeSurvived  Outcome = "survived"
	OutcomeRestarted Outcome = "restarted"
	OutcomeStopped   Outcome = "stopped"
	OutcomeFailed    Outcome = "failed"
	OutcomeRevived   Outcome = "revived" // it failed, and was started again on the node
)

// LocalToken is the journal's record of one `holdover token`. It holds no secret.
type LocalToken struct {
	AccessorID string
	Issued     time.Time
	Expires    time.Time
}
