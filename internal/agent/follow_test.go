package agent

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/policy"
	testnode "github.com/nomad-holdover/holdover/internal/test/node"
)

func TestOnlyNomadsReadsAreFollowedAndOnlyAfterAChange(t *testing.T) {
	r := newRig(t)
	r.consulBlock = fmt.Sprintf("ssl = true\nca_file = %q", r.write("ca.pem", "one"))
	last, empty, f := r.write("reload-end.hcl", ""), r.write("reload.hcl", ""), newFollower(r.args())
	nomads := []string{empty, empty, empty, last}
	backups := []string{empty, last, r.path("ca.pem"), empty, last, last, empty, empty, last}
	worker, err := f.watch(nomads)
	must.NoError(t, err)
	testnode.New(t, policy.Policy{}).Go(worker)
	followed := func(reads []string, patience time.Duration) bool {
		for _, path := range reads {
			_, err := os.ReadFile(path)
			must.NoError(t, err)
		}
		select {
		case <-f.due:
			f.note()
			return true
		case <-time.After(patience):
			return false
		}
	}

	const moment = 100 * time.Millisecond
	for _, change := range []func(){
		func() { r.write("ca.pem", "two") },
		func() { r.settings = `stale_limit = "1h"`; r.args() },
		func() { r.settings = `stale_limit = "soon"`; r.args() },
	} {
		must.False(t, followed(nomads, moment))
		change()
		must.False(t, followed(backups, moment))
		must.True(t, followed(nomads, 20*time.Second))
	}
	must.False(t, followed(nomads, moment))
}
