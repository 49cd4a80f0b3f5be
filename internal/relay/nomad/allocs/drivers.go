package allocs

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// A task that starts before its driver fails for good, and after a power cut a
// driver's daemon is often late. So with stale_reboot, tasks wait for their drivers.

// driverWait bounds that. One list releases every task, so a driver that is broken
// for good would otherwise keep the others down too.
const driverWait = 3 * time.Minute

// driverObjection is the reason to replay no list yet.
func (r *Replay) driverObjection() string {
	if r.Tasks.Replaying() {
		return ""
	}
	return r.waitFor(r.Host.Unready()...)
}

func (r *Replay) waitFor(unready ...string) string {
	if len(unready) == 0 || time.Since(r.began) >= driverWait {
		return ""
	}
	return fmt.Sprintf("Nomad has not found the %s driver healthy; it is waited for until %s",
		strings.Join(unready, " and the "), r.began.Add(driverWait).UTC().Format("15:04:05Z"))
}

// LateDriver says why a task that died with the machine is not to start yet, or is empty.
func (r *Replay) LateDriver(owner servicecache.Owner) string {
	t := r.Tasks.Alloc(owner.AllocID).Task(owner.Task)
	if !r.Enabled || t == nil || !t.Policy.StaleOK || t.Fate == allocrunner.Lives {
		return ""
	}
	if driver := r.Host.Workloads(owner.AllocID).Task(owner.Task).Driver; driver != "" && !r.Host.Healthy(driver) {
		return r.waitFor(driver)
	}
	return ""
}

// AwaitDriver comes before a task's query. The servers' list cannot be kept back as
// ours is, since stock Nomad would start the other tasks on it.
func (r *Replay) AwaitDriver(ctx context.Context, owner servicecache.Owner) {
	for registered := r.Host.Changed(); r.LateDriver(owner) != ""; registered = r.Host.Changed() {
		if !wait.For(ctx, driverWait-time.Since(r.began), registered) {
			return
		}
	}
}
