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

func TestAReadOfTheOverlayIsFollowedOnlyAfterAChange(t *testing.T) {
	r := newRig(t)
	r.consulBlock = fmt.Sprintf("ssl = true\nca_file = %q", r.write("ca.pem", "one"))
	overlay, f := r.write("overlay.hcl", ""), newFollower(r.args())
	worker, err := f.watch(overlay)
	must.NoError(t, err)
	testnode.New(t, policy.Policy{}).Go(worker)
	followed := func(read string, patience time.Duration) bool {
		_, err := os.ReadFile(read)
		must.NoError(t, err)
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
		must.False(t, followed(overlay, moment))
		change()
		must.False(t, followed(r.path("ca.pem"), moment))
		must.True(t, followed(overlay, 20*time.Second))
	}
	must.False(t, followed(overlay, moment))
}
