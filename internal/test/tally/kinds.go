package tally

// A Loss is a harm that may be Nomad's own, and so is judged by its rate. Any other
// harm to a node under Holdover breaks a guarantee.
type Loss string

// The losses.
const (
	LostWhilePending    Loss = "was replaced while pending between two starts"
	LostUnstarted       Loss = "was replaced before its first start"
	FailedFirstStart    Loss = "failed before its first start"
	FailedWithoutDriver Loss = "failed for want of its driver"
	FailedUncached      Loss = "had no right to the cache, and failed for want of an identity or a token"
	FailedByStop        Loss = "was failed by an agent that stopped during a call to Vault"
	StuckOptedOut       Loss = "had opted out, and its template was stuck on a replaced token"
	StartRepeated       Loss = "was started twice by a stopped agent"
	LeftOnOldToken      Loss = "was left with its old token"
	FileEmptied         Loss = "had its file emptied by a stopped agent"
	RestartMissed       Loss = "missed a restart"
)

// seenOnStock lists the losses that stock Nomad is known to suffer, even if the
// control of a short run does not. Add one only with the test or run that showed it.
var seenOnStock = []Loss{
	// The control had each of these in the 45-minute runs of seeds 1 and 13, whose
	// table is in website/performance.md at commit 3db21a7.
	LostWhilePending, LostUnstarted, FailedFirstStart, FailedWithoutDriver, FailedUncached, FailedByStop, RestartMissed,
	// Nomad sets a task's environment only after it has asked for the restart. The
	// control lost that race in the run of seed 307.
	LeftOnOldToken,
}

// A Check is something that the soak demands. It is named for what it counts.
type Check string

// The checks.
const (
	Values         Check = "rendered values"
	Starts         Check = "starts with a cause"
	StartsInOutage Check = "starts in an outage"
	Supervision    Check = "dead tasks that were owed a start"
	Failures       Check = "failures left to the servers"
	Comparisons    Check = "comparisons with the control"
	Ages           Check = "ages"
	Lists          Check = "instances in a service's list"
	Convergence    Check = "converged tasks"
	LoggedTokens   Check = "tokens sought in the logs"
	Denials        Check = "denied tasks"
	NewTokens      Check = "starts on a new token"
	Churn          Check = "renders from renamed queries"
	Overrides      Check = "processes with an override"
	Freezes        Check = "changes held by a freeze"
	Stops          Check = "allocations stopped on the node"
)

// Checks must each have judged something.
var Checks = []Check{
	Values, Starts, StartsInOutage, Supervision, Failures, Comparisons, Ages, Lists, Convergence, LoggedTokens,
	Denials, NewTokens, Churn, Overrides, Freezes, Stops,
}
