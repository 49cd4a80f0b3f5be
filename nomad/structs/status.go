// Package structs holds the types that other programs read from Holdover: the
// JSON of its commands and socket, and the names of its task events.
//
// Later releases may add fields and values, but do not rename or remove any.
package structs

import "time"

// Kind is the kind of an upstream.
type Kind string

// The three kinds of upstream.
const (
	KindNomad  Kind = "nomad"
	KindConsul Kind = "consul"
	KindVault  Kind = "vault"
)

// UpstreamState says whether an upstream's answers reach Nomad.
type UpstreamState string

// An upstream goes from down to up by way of recovering, during which the
// cache may still answer.
const (
	UpstreamUp         UpstreamState = "up"
	UpstreamDown       UpstreamState = "down"
	UpstreamRecovering UpstreamState = "recovering"
)

// State is the state of a query. A task has the worst state of its queries.
type State string

// The states, from best to worst.
const (
	StateFresh   State = "fresh"
	StateStale   State = "stale"   // its upstream is away; the last answer stands in
	StateExpired State = "expired" // the last answer is past the limit
	StateBlocked State = "blocked" // waiting, with no answer at all
	StateDenied  State = "denied"  // its upstream refuses it, or has deleted it; the task keeps its last render
)

// Status is the state of one node.
type Status struct {
	Version   string
	Upstreams []Upstream
	Tasks     []Task
	Site      *Site `json:",omitempty"` // absent without stale_site
	Cache     Cache
	Controls  []Control `json:",omitempty"` // those in force
	Warnings  []Warning
}

// Upstream is the Nomad servers, one Consul cluster or one Vault cluster.
type Upstream struct {
	Kind  Kind
	Name  string
	State UpstreamState
	Since time.Time // when State began

	Listen  string // the relay
	Address string // the upstream itself
	Cause   string `json:",omitempty"` // why it is, or just was, down

	DrillUntil time.Time `json:",omitzero"` // set while a drill cuts it

	// StaleAnswers counts answers from the cache since the agent started.
	StaleAnswers uint64

	// FailingQueries counts the queries that it fails although it is up.
	FailingQueries int
	// DeniedQueries counts those among them that it refuses, or has deleted.
	DeniedQueries int

	// BytesSent and BytesReceived count what crossed our connections to the
	// upstream since the agent started: TLS included, TCP/IP headers not.
	BytesSent     uint64
	BytesReceived uint64

	// RoundTripSeconds is absent until it has been measured.
	RoundTripSeconds float64 `json:",omitempty"`
}

// Task is one task of an allocation that has not ended, or whose failure the
// servers have yet to hear of.
type Task struct {
	AllocID   string
	Namespace string
	JobID     string
	Group     string
	Task      string

	State      State
	AgeSeconds int64 // of its oldest answer; zero when fresh
	// RemainingSeconds is the time left to the limit. It is absent when the
	// task is fresh or has no limit.
	RemainingSeconds *int64 `json:",omitempty"`
	Reason           string `json:",omitempty"` // why it is not fresh, or does not run

	// TimeLeftSeconds is the time to its first loss in the outage that is under
	// way, and TimeLeftCause is that loss's. A minor loss does not count.
	TimeLeftSeconds *int64 `json:",omitempty"`
	TimeLeftCause   Cause  `json:",omitempty"`

	// CredentialSeconds is the time until the first of its leases and certificates
	// ends unless renewed, or its token if the task depends on that. It stays at
	// zero until that one, which Credential names, is replaced. They are there
	// before an outage too, and absent for a task that has none.
	CredentialSeconds *int64 `json:",omitempty"`
	Credential        string `json:",omitempty"`
	CredentialCause   Cause  `json:",omitempty"`
	// CredentialAtRisk is set while Vault cannot renew or replace that one.
	CredentialAtRisk bool `json:",omitempty"`

	Policy  Policy
	Started bool // it has run at least once, so the cache may answer it

	// RunState ("pending", "running" or "dead"), Failed and Restarts are what
	// the Nomad client last reported.
	RunState string
	Failed   bool
	Restarts uint64
	// Problem is Nomad's reason why it has failed, or why it is pending in an outage.
	Problem string `json:",omitempty"`

	// LostAfterSeconds and StopAfterSeconds are the group's
	// disconnect.lost_after and stop_on_client_after; zero when not set.
	LostAfterSeconds int64
	StopAfterSeconds int64

	// Queries are listed for one allocation at a time, not in Status.
	Queries []Query `json:",omitempty"`
}

// Query is one thing that a task asks of an upstream.
type Query struct {
	Kind  Kind
	Name  string // of the upstream
	Query string // in template terms: nomadVar "app"

	State            State
	AgeSeconds       int64
	RemainingSeconds *int64 `json:",omitempty"`

	// Cause is why this query failed or is denied, if its upstream is not down.
	Cause string `json:",omitempty"`

	// Filtered marks a Consul list from which ACLs have left something out.
	Filtered bool `json:",omitempty"`

	// SiteChanged and SiteHidden count the instances of a service that this node
	// or its site has added, replaced or removed, and those of peers that are gone.
	SiteChanged int `json:",omitempty"`
	SiteHidden  int `json:",omitempty"`

	// Overridden says that an operator's answer stands in, and ChangeWaits that a
	// freeze holds a newer answer back.
	Overridden  bool `json:",omitempty"`
	ChangeWaits bool `json:",omitempty"`

	// Shared marks a Consul query that belongs to the node, not to the task.
	Shared bool `json:",omitempty"`

	// ExpiresAt is when the token, lease or certificate really ends, whatever
	// Nomad is told meanwhile. CredentialExpired is set once it has.
	ExpiresAt         time.Time `json:",omitzero"`
	CredentialExpired bool      `json:",omitempty"`
}

// Allocation is one allocation's tasks, with their queries.
type Allocation struct {
	ID        string
	Namespace string
	JobID     string
	Group     string
	Tasks     []Task
	Warnings  []Warning
}

// Cache describes the stored answers.
type Cache struct {
	Entries int
	Bytes   int64
	// Durable is false while changes do not reach the disk.
	Durable       bool
	KeySource     string // "file", "systemd", "tpm", "host" or "generated" (in data_dir); "none" without a usable key
	WriteFailures uint64
	HeldRequests  int
}

// Warning is something that an operator should act on.
type Warning struct {
	Code    string // stable, for programs
	Message string
	Remedy  string `json:",omitempty"` // what to do about it
	AllocID string `json:",omitempty"`
}
