package structs

// Forecast is what one node would lose in an outage.
type Forecast struct {
	OutageSeconds int64
	Upstreams     []string // those taken to be away: "nomad", "vault" or "vault:NAME"
	PowerCut      bool
	Losses        []Loss // soonest first
}

// Loss is one thing that an outage costs one task.
type Loss struct {
	AllocID   string
	Namespace string
	JobID     string
	Group     string
	Task      string

	Cause     Cause
	InSeconds int64  // from now; zero if it is lost at once, or has been already
	Upstream  string `json:",omitempty"` // whose outage brings it about; absent for some that a power cut does

	// Minor is set if the task goes on working, and pays at most with one restart
	// when the upstream is back. No alert fires for such a loss.
	Minor bool `json:",omitempty"`

	Message string
	Remedy  string
}

// Cause is why something is lost.
type Cause string

// The causes.
const (
	CauseLease       Cause = "lease"
	CauseCertificate Cause = "certificate"
	CauseToken       Cause = "token"
	CauseStaleLimit  Cause = "stale_limit"
	CauseLostAfter   Cause = "lost_after" // also for a group that has none
	CauseStopAfter   Cause = "stop_on_client_after"
	CauseUnprotected Cause = "unprotected"
	CauseNotCached   Cause = "not_cached"
)

// The causes that only a power cut has.
const (
	CauseReboot    Cause = "reboot" // Nomad would wait for the servers
	CauseCSIVolume Cause = "csi_volume"
	CauseImagePull Cause = "image_pull"
	CauseCNI       Cause = "cni"
)

// UpstreamName is an upstream as commands write it: vault, or vault:NAME.
func UpstreamName(kind Kind, name string) string {
	if name == "" || name == "default" {
		return string(kind)
	}
	return string(kind) + ":" + name
}
