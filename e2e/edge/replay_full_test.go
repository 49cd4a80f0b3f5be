//go:build full

package edge

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The jobs have no templates, so after a power cut each needs one replay alone.
func TestFullReplaysObeyTheLimitTheOptOutAndAPurge(t *testing.T) {
	t.Parallel()
	// Nomad keeps an identity on disk, and asks for it only once it has expired.
	const identityLife, limit = 10 * time.Second, 5 * time.Second
	for name, job := range map[string]cluster.Job{
		"token": {Vault: true},
		"identity": {Edit: func(job *api.Job) {
			job.TaskGroups[0].Tasks[0].Identities = []*api.WorkloadIdentity{
				{Name: "extra", Audience: []string{"app"}, File: true, TTL: identityLife, ChangeMode: "noop"},
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			c := scenario.StartCluster(t, cluster.Options{Vault: true, ServerHCL: scenario.LongGrace})
			client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn, Retries: cluster.EndlessRetries})
			variant := func(name string, meta map[string]string) cluster.Job {
				job.Name, job.Meta = name, meta
				return job
			}
			tasks := scenario.RunJobs(t, client, variant("control", nil), variant("purged", nil),
				variant("limited", map[string]string{structs.MetaStaleLimit: limit.String()}), variant("opted-out", scenario.MetaStaleOK("false")))
			control, purged, refused := tasks[0], tasks[1], tasks[1:]

			scenario.CutAndNotice(t, c, client)
			must.Zero(t, scenario.Holdover(t, client, "cache", "purge", purged.AllocID).ExitCode)
			must.NoError(t, client.PowerOff(ctx))
			scenario.Consistently(t, identityLife+time.Second, scenario.Dead(tasks...))
			must.NoError(t, client.Start(ctx))
			scenario.Eventually(t, scenario.Patience, scenario.Running(2, control))
			for _, task := range refused {
				t.Run(task.JobID, func(t *testing.T) { scenario.Consistently(t, 4*time.Second, scenario.Dead(task)) })
			}
		})
	}
}
