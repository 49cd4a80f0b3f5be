package agent

import (
	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

const tpmAway = "the TPM does not answer, so the cache that it sealed waits in cache.db.locked; " +
	"to get that cache back, mend the TPM and restart the agent before an upstream answers"

// lockOrUnlock sets the cache aside while the TPM that has its key is away, and takes it
// back afterwards. That is of use only if nothing reaches the tasks in between, so
// whatever could change them must call d.locked.Drop first.
func (d *disk) lockOrUnlock(away bool, log hclog.Logger) {
	var err error
	if away {
		err = rundir.Bounded(d.locked.SetAside)
	} else {
		d.unlocked, err = rundir.Within(rundir.DiskTimeout, d.locked.TakeBack)
	}
	switch {
	case err != nil:
		log.Error("cannot keep the cache through a fault of the TPM", "error", err)
	case d.locked.Waits():
		log.Error("starting with an EMPTY CACHE: " + tpmAway)
	case d.unlocked:
		log.Info("the TPM answers again, so the cache that it sealed is back")
	}
}
