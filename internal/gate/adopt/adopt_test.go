package adopt_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const stranger = "00000000-0000-0000-0000-000000000001"

var (
	on       = policy.Policy{StaleOK: true}
	running  = allocrunner.Task{Progress: node.Running}
	optedOut = map[string]string{structs.MetaStaleOK: "false"}
)

// rig is a node with one stranger.
type rig struct {
	*node.Node
	*adopt.Adopter
	t              *testing.T
	servers, vault *node.Upstream
	tokens         keeper
	joined         wait.Signal

	mu      sync.Mutex
	steps   []string
	failing string // a step that is not done
}

func scenario(t *testing.T, p policy.Policy, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Node: node.New(t, p), t: t, tokens: keeper{}}
		must.NoError(t, os.Mkdir(filepath.Join(r.AllocDir, stranger), 0o700))
		r.servers, r.vault = r.Upstream(upstream.Servers), r.Upstream(upstream.ID{Kind: structs.KindVault, Name: "default"})
		r.start(p)
		test(t, r)
	})
}

// start finds the strangers, as an agent's start does.
func (r *rig) start(p policy.Policy) {
	r.Tasks = allocrunner.Open(r.File, r.AllocDir, p, hclog.NewNullLogger())
	r.Adopter = adopt.New(r.Tasks, r.servers.Monitor, r.AllocDir)
}

func (r *rig) cut(u *node.Upstream) {
	u.Fail(errors.New("refused"))
	u.Confirm(r.t.Context())
}

// mend returns the moment that the end of an outage is noticed.
func mend(u *node.Upstream) {
	changed := u.Changed()
	u.Fail(nil)
	<-changed
}

func (r *rig) run() {
	step := func(name string) adopt.Step {
		return func(_ context.Context, allocID string) bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.steps = append(r.steps, name+allocID)
			return name+allocID != r.failing
		}
	}
	r.Go(func(ctx context.Context) { r.Run(ctx, step("describe "), step("sign "), r.joined.Next) })
}

func (r *rig) fail(step string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failing = step
}

// took checks the steps since it was last called, after d more.
func (r *rig) took(d time.Duration, want ...string) {
	r.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	must.Eq(r.t, want, r.steps)
	r.steps = nil
}

func TestStrangersAreDescribedAndRunningProtectedTasksSignedFor(t *testing.T) {
	scenario(t, on, func(_ *testing.T, r *rig) {
		r.AddTask("new", allocrunner.Task{})
		r.AddTask("off", allocrunner.Task{Progress: node.Running, Meta: optedOut})
		r.run()
		r.took(time.Minute, "describe "+stranger)
		r.AddTask(stranger, running)
		r.took(time.Minute, "sign "+stranger)
		for _, wake := range []func(){r.Wake, r.joined.Broadcast} {
			wake()
			r.took(time.Minute, "sign "+stranger)
		}
	})
}

func TestAStepThatFailsIsRepeatedButNotInAnOutage(t *testing.T) {
	for _, failing := range []string{"describe " + stranger, "sign a"} {
		scenario(t, on, func(_ *testing.T, r *rig) {
			r.AddTask("a", running)
			r.AddTask("b", running)
			all := []string{"describe " + stranger, "sign a", "sign b"}
			r.fail(failing)
			r.run()
			r.took(0, all...)
			r.took(2*time.Second, all...)
			r.cut(r.servers)
			r.took(time.Minute)
			r.fail("")
			mend(r.servers)
			r.took(5*time.Second, all...)
		})
	}
}

func TestWhatMayHaveChangedWithoutUsIsDescribedUntilThatWorks(t *testing.T) {
	scenario(t, policy.Policy{}, func(_ *testing.T, r *rig) {
		r.Tasks.End(stranger, false)
		r.AddTask("changed", running)
		r.AddTask("same", running)
		r.AddTask("unstarted", allocrunner.Task{})
		r.run()
		r.took(time.Minute)
		r.fail("describe changed")
		r.Compare(map[string]uint64{"changed": 1, "same": 0, "unstarted": 0})
		r.took(0, "describe changed", "describe unstarted")
		r.fail("")
		r.took(time.Minute, "describe changed")
	})
}

func TestAnAllocationIsDescribedOnceForAllItsReasons(t *testing.T) {
	scenario(t, on, func(_ *testing.T, r *rig) {
		const second = "00000000-0000-0000-0000-000000000002"
		must.NoError(r.t, os.Mkdir(filepath.Join(r.AllocDir, second), 0o700))
		r.start(on)
		r.fail("describe " + stranger)
		r.run()
		r.took(0, "describe "+stranger, "describe "+second)
		r.took(2*time.Second, "describe "+stranger, "describe "+second)
	})
}
