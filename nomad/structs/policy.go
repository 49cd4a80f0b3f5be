package structs

// Policy is the node's settings after a task's own overrides.
type Policy struct {
	StaleOK            bool
	StaleLimitSeconds  int64 // zero: no limit
	ExitOnRetryFailure bool
	StaleReschedule    bool
	StaleSite          bool // its services follow this node and its site
}

// The keys by which a job, group or task overrides the node in its meta block.
const (
	MetaStaleOK            = "holdover_stale_ok"
	MetaStaleLimit         = "holdover_stale_limit"
	MetaExitOnRetryFailure = "holdover_exit_on_retry_failure"
	MetaStaleReschedule    = "holdover_stale_reschedule"
	MetaStaleSite          = "holdover_stale_site"
)
