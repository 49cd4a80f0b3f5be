//go:build full

package edge

import (
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// The servers answer at once after the power cut, and stock Nomad is the control.
func TestFullALateDriverFailsNoTaskAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(ctx, "app", map[string]string{"value": "one"}))
	driver, err := c.NewLateDriver()
	must.NoError(t, err)
	options := cluster.ClientOptions{Retries: cluster.EndlessRetries}
	driver.Enable(&options)
	stock := scenario.StartClient(t, c, options)
	options.Template = scenario.StaleRebootOn
	client := scenario.StartHoldover(t, c, options)

	job := func(name string, late bool) cluster.Job {
		j := scenario.Readers(name, "app")[0]
		if late {
			j.Edit = func(job *api.Job) { cluster.UseLateDriver(job.TaskGroups[0].Tasks[0]) }
		}
		return j
	}
	control := scenario.RunJob(t, stock, job("control", true))
	late, other := scenario.RunJob(t, client, job("late", true)), scenario.RunJob(t, client, job("other", false))
	scenario.Eventually(t, scenario.Patience, scenario.ServersSeeLatestStart(t, control, late, other))

	must.NoError(t, errors.Join(stock.PowerOff(ctx), client.PowerOff(ctx), driver.Stop(), stock.Start(ctx), client.Start(ctx)))
	scenario.Eventually(t, 20*time.Second, scenario.Running(2, other), rebootWithheld(t, client, late, "the qemu driver"), func() error {
		if state, err := control.State(ctx); err != nil || !state.Failed {
			return errors.Join(err, errors.New("stock Nomad has not failed its task, so it is no control"))
		}
		return nil
	})
	must.NoError(t, driver.Start())
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, late, other), scenario.ServersSeeLatestStart(t, late))
}
