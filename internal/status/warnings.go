package status

import (
	"fmt"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Warning is one kind of thing that an operator should act on.
type Warning struct {
	code   string // a promise to programs, and a row in the manual
	format string
	remedy string
}

const checkDisk = "Check the disk under data_dir, and the cache's key. The agent's log has the error."

// The warnings about the node.
var (
	DataLost   = Warning{"data-lost", "The stored data was lost, and the cache fills again from the upstreams: %s.", checkDisk}
	NotDurable = Warning{"not-durable", "The cache is not durable, and will not outlive this agent: %s.", checkDisk}
	Escaped    = Warning{"escaped", "The Nomad client has ESCAPED the relay: it no longer heartbeats through it, so its tasks are not protected.",
		"Restart the agent, and do not use `nomad node config -update-servers`, which causes this."}
	SiteDeaf      = Warning{"site-deaf", "This node cannot listen for the other nodes of its site: %s.", "Free the port, or set stale_site_address."}
	SiteUnreached = Warning{"site-unreached", "%s of stale_site_join has not answered since the agent started.",
		"Check that it runs, with this site's name and key, and that TCP and UDP reach its port."}
	notAdopted = Warning{"not-adopted", "Allocations that were started without Holdover (%d here) are not listed, and have no cached answers, until Holdover has read them from the servers.",
		"Let the node reach the servers."}
	staleOKUnset = Warning{"stale-ok-unset", "stale_ok is not set in client.template, so only jobs that opt in are protected.",
		"Set stale_ok = true there to protect every job."}
	nodeLimit     = Warning{"cache-limit", "Some Consul answers of the node are too many or too large to cache.", askForLess}
	nomadUntested = Warning{"nomad-untested", "Nomad %s is newer than %s, the newest that this Holdover was run with.", "Try it on one node with `holdover drill`."}
	noLostAfter   = Warning{"no-lost-after", "Group %q of job %q has no disconnect.lost_after, so the servers stop it when this node reconnects.", AddLostAfter}
)

const (
	askForLess = "Change the templates to ask for fewer or smaller answers."
	bringBack  = "Bring the upstream back. The task then goes on by itself."
	bringVault = "Bring Vault back. The credential is then replaced by itself. `holdover forecast` shows which TTLs are too short."
)

// The warnings about a task. Each follows the task's name in a sentence.
var (
	taskFailed     = Warning{"task-failed", "has %s", "Mend the cause, then run `holdover alloc revive` if it is not started again by itself."}
	notRunning     = Warning{"not-running", "is not running, and Nomad will try it again: %s", "Read its events with `nomad alloc status`, and mend the cause."}
	rebootWithheld = Warning{"reboot-withheld", "is not started again after the reboot, since %s",
		"Let the node reach the servers. With stale_reboot set, tasks start without them after the next reboot."}
	driverLate        = Warning{rebootWithheld.code, "is not started again yet, since %s", "Start the driver's daemon, such as dockerd."}
	firstStartBlocked = Warning{"blocked", "has not started yet: %s", bringBack}
	restartBlocked    = Warning{"blocked", "has no process: %s", bringBack}
	renderBlocked     = Warning{"blocked", "runs, but one of its templates cannot render: %s", bringBack}
	taskDenied        = Warning{"denied", "is denied something that it reads: %s", giveAccess}
	unsupervised      = Warning{"unsupervised", "is not supervised by Nomad until it gets an answer for %s",
		"Watch its process yourself until the upstream is back, since Nomad would not notice a crash."}
	tokenExpired     = Warning{"credential-expired", "runs on a Vault token that has expired", bringVault}
	idleTokenExpired = Warning{"credential-expired", "runs on a Vault token that has expired, which does no harm unless its process calls Vault itself", bringVault}
	leaseExpired     = Warning{"credential-expired", "runs on a lease or certificate that has expired: %s", bringVault}
	notCached        = Warning{"not-cached", "could not start again in an outage, since nothing is cached for %s", fillCache}
	imagePulled      = Warning{"image-pulled", "could not start again without its registry, since Nomad pulls %q at every start",
		"Pin a tag other than latest, and leave force_pull off."}
	imageCollected = Warning{"image-collected", "could lose its image while it waits to restart", "Set gc { image = false } in the docker plugin."}
	cniTooOld      = Warning{"cni-too-old", "would have no network after a reboot, since Nomad takes the CNI plugins for version %s",
		"Install CNI plugins 1.3 or later."}
	badMeta       = Warning{"bad-meta", "has a bad value in its meta, and follows the node's setting instead: %s", "Correct the value in the job's meta."}
	taskLimit     = Warning{"cache-limit", "has answers that are too many or too large to cache", askForLess}
	tokenStranded = Warning{"token-stranded", "has a dead VAULT_TOKEN, which Nomad 2.0.5 and later cannot replace",
		"If the process itself uses Vault, run `nomad alloc stop`."}
	tokenNotTaken = Warning{"token-stranded", "has a dead VAULT_TOKEN until Nomad next renews it, and takes the new one that its templates use",
		"If the process itself uses Vault and cannot wait, restart the agent, after which Nomad renews at once."}
	consulUnprotected = Warning{"consul-unprotected", "opts in, but its Consul queries have no token of their own, and so follow the node's setting",
		"Set stale_ok = true on the node."}
)

func (w Warning) is(shown structs.Warning) bool { return shown.Code == w.code }

// With returns the warning, with the details that its text has room for.
func (w Warning) With(details ...any) structs.Warning {
	return structs.Warning{Code: w.code, Message: fmt.Sprintf(w.format, details...), Remedy: w.remedy}
}

func (t *Task) warn(w Warning, details ...any) {
	warning := w.With(details...)
	warning.AllocID, warning.Message = t.AllocID, fmt.Sprintf("Task %q of job %q %s.", t.Task.Task, t.JobID, warning.Message)
	t.Warnings = append(t.Warnings, warning)
}

// NodeWarnings returns those that follow from the tasks and the cache.
func (r *Reader) NodeWarnings() (warnings []structs.Warning) {
	if count := len(r.Tasks.Strangers()); count > 0 {
		warnings = append(warnings, notAdopted.With(count))
	}
	if !r.Node.StaleOK {
		warnings = append(warnings, staleOKUnset.With())
	}
	if r.overLimit(servicecache.Owner{}) {
		warnings = append(warnings, nodeLimit.With())
	}
	return warnings
}

// LostAtReconnect warns once for each group that no cache can save.
func LostAtReconnect(allocs ...*allocrunner.Alloc) (warnings []structs.Warning) {
	warned := map[[3]string]bool{}
	for _, a := range allocs {
		if group := [3]string{a.Namespace, a.JobID, a.Group}; a.LostAfter == 0 && a.Protected() && !warned[group] {
			warning := noLostAfter.With(a.Group, a.JobID)
			warning.AllocID, warned[group] = a.ID, true
			warnings = append(warnings, warning)
		}
	}
	return warnings
}
