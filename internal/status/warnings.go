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
}

// The warnings about the node.
var (
	DataLost      = Warning{"data-lost", "What was stored is lost, and fills again from the upstreams: %s."}
	NotDurable    = Warning{"not-durable", "The cache is not durable, and will not outlive this agent: %s."}
	Escaped       = Warning{"escaped", "The Nomad client has ESCAPED the relay: it no longer heartbeats through it, so its tasks are not protected. `nomad node config -update-servers` does that. Restart the agent."}
	SiteDeaf      = Warning{"site-deaf", "This node does not listen to its site: %s."}
	SiteUnreached = Warning{"site-unreached", "%s of stale_site_join has not answered since the agent started. Check that it runs, with this site's name and key, and that TCP and UDP reach its port."}
	notAdopted    = Warning{"not-adopted", "Allocations that ran before Holdover did are not listed, and have no cached answers, until the servers describe them: %d."}
	staleOKUnset  = Warning{"stale-ok-unset", "stale_ok is not set in client.template, so only jobs that opt in are protected."}
	nodeLimit     = Warning{"cache-limit", "Some Consul answers of the node are too many or too large to cache."}
	nomadUntested = Warning{"nomad-untested", "Nomad %s is newer than %s, the newest that this Holdover was run with. Try it on one node with `holdover drill`."}
	noLostAfter   = Warning{"no-lost-after", "Group %q of job %q has no disconnect.lost_after, so the servers stop it when this node reconnects."}
)

// The warnings about a task. Each follows the task's name in a sentence.
var (
	taskFailed        = Warning{"task-failed", "has %s"}
	notRunning        = Warning{"not-running", "is not running, and Nomad will try it again: %s"}
	rebootWithheld    = Warning{"reboot-withheld", "is not started again after the reboot, since %s"}
	unsupervised      = Warning{"unsupervised", "is not supervised by Nomad until it gets an answer for %s"}
	tokenExpired      = Warning{"credential-expired", "runs on a Vault token that has expired"}
	leaseExpired      = Warning{"credential-expired", "runs on a lease or certificate that has expired: %s"}
	notCached         = Warning{"not-cached", "could not start again in an outage, since nothing is cached for %s"}
	imagePulled       = Warning{"image-pulled", "could not start again without its registry, since Nomad pulls %q at every start; pin a tag, and leave force_pull off"}
	imageCollected    = Warning{"image-collected", "could lose its image while it waits to restart; set gc { image = false } in the docker plugin"}
	cniTooOld         = Warning{"cni-too-old", "would have no network after a reboot, since Nomad takes the CNI plugins for version %s; install 1.3 or later"}
	badMeta           = Warning{"bad-meta", "follows the node's setting, since %s"}
	taskLimit         = Warning{"cache-limit", "has answers that are too many or too large to cache"}
	tokenStranded     = Warning{"token-stranded", "has a dead VAULT_TOKEN, which Nomad 2.0.5 and later cannot replace; if the process itself uses Vault, run `nomad alloc stop`"}
	consulUnprotected = Warning{"consul-unprotected", "opts in, but its Consul queries have no token of their own and follow the node; set stale_ok there"}
)

// With returns the warning, with the details that its text has room for.
func (w Warning) With(details ...any) structs.Warning {
	return structs.Warning{Code: w.code, Message: fmt.Sprintf(w.format, details...)}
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
