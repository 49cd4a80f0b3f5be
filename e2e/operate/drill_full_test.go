//go:build full

package operate

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// drillMeanwhile runs a drill with a restart, and does something once the new
// agent has started Nomad.
func drillMeanwhile(t *testing.T, client *cluster.Client, target string, meanwhile func()) cluster.Output {
	t.Helper()
	var stdout, stderr bytes.Buffer
	drill := client.HoldoverCommand(t.Context(), "drill", target, "-restart", "-for=15s", "-yes")
	drill.Stdout, drill.Stderr = &stdout, &stderr
	must.NoError(t, drill.Start())
	scenario.Eventually(t, scenario.Patience, func() error {
		if starts := bytes.Count([]byte(client.Log()), []byte("Nomad agent started!")); starts != 2 {
			return fmt.Errorf("nomad has started %d times", starts)
		}
		return nil
	})
	meanwhile()
	_ = drill.Wait() // the exit code is judged
	t.Log(stdout.String(), stderr.String())
	return cluster.Output{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: drill.ProcessState.ExitCode()}
}

// What the drill says of a power cut is then held to a real one.
func TestFullADrillWithARestartForetellsAPowerCut(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ServerHCL: scenario.LongGrace})
	scenario.PutEverywhere(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.StaleRebootOn, Retries: cluster.EndlessRetries})
	tasks := scenario.RunJobs(t, client, append(scenario.Readers("app", "app"),
		cluster.Job{Name: "needs-nothing", Meta: scenario.MetaStaleOK("false")},
		scenario.PolicyJob("opted-out", scenario.MetaStaleOK("false")), scenario.VariableReader("purged", "app"),
		scenario.PolicyJob("short-limit", map[string]string{"holdover_stale_limit": "6s"}))...)
	sound, doomed := tasks[:4], tasks[4:]
	scenario.MustPrint(t, scenario.Holdover(t, client, "cache", "purge", doomed[1].AllocID), 0)
	pid := client.PID()

	scenario.MustPrint(t, drillMeanwhile(t, client, "all", func() {}), 2,
		"Nomad has restarted within the cut", "Recovered",
		"app-nomad app stale 0 survived$", "app-consul app stale 0 survived$", "app-vault app stale 0 survived$",
		"opted-out app it is not protected", "purged-nomad app nothing is cached for Nomad's check of its token",
		`^0s \w+ purged-nomad app not_cached`,
		"short-limit app its answers are past the stale limit", "3 of 7 tasks could not start")
	must.NoError(t, scenario.FirstBroken([]scenario.Condition{scenario.Running(1, tasks...)}))
	must.Eq(t, pid, client.PID())
	for _, outage := range scenario.ReadHistory(t, client) {
		must.True(t, outage.Drill)
		must.Eq(t, 1, outage.Drops, must.Sprint("the cut did not hold through the restart"))
	}

	scenario.MustPrint(t, scenario.Holdover(t, client, "cache", "purge", doomed[1].AllocID), 0)
	scenario.CutAndNotice(t, c, client)
	must.NoError(t, client.PowerOff(t.Context()))
	time.Sleep(6 * time.Second) // the short limit
	must.NoError(t, client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, sound...))
	scenario.Consistently(t, 3*time.Second, scenario.Dead(doomed...))
}

func TestFullADrillWithARestartTellsFinishedFromStopped(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{ServerHCL: scenario.LongGrace})
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{HCL: `leave_on_terminate = true`})
	ofType := func(name, kind string, edit func(*api.TaskGroup)) cluster.Job {
		return cluster.Job{Name: name, Edit: func(job *api.Job) {
			job.Type, job.TaskGroups[0].ReschedulePolicy, job.TaskGroups[0].Update = &kind, nil, nil
			edit(job.TaskGroups[0])
		}}
	}
	withSidecar := func(group *api.TaskGroup) {
		sidecar := *group.Tasks[0]
		sidecar.Name, sidecar.Lifecycle = "side", &api.TaskLifecycle{Hook: "prestart", Sidecar: true}
		group.Tasks = append(group.Tasks, &sidecar)
	}
	tasks := scenario.RunJobs(t, client, cluster.Job{Name: "service"}, ofType("system", api.JobTypeSystem, func(*api.TaskGroup) {}),
		ofType("done", api.JobTypeBatch, withSidecar), ofType("halted", api.JobTypeBatch, withSidecar))

	// An agent that would not start again is not restarted.
	broken := filepath.Join(client.ConfigDir(), "broken.hcl")
	must.NoError(t, os.WriteFile(broken, []byte("client {"), 0o600))
	scenario.MustPrint(t, scenario.Holdover(t, client, "drill", "nomad", "-restart"), 1, "nothing was cut, since the agent would not start again", "broken.hcl")
	must.NoError(t, scenario.UpstreamsAre(t, client, structs.UpstreamUp, structs.KindNomad)())
	must.NoError(t, os.Remove(broken))

	// Both batch tasks exit with 0, but one because it is told to.
	scenario.MustPrint(t, drillMeanwhile(t, client, "nomad", func() {
		must.NoError(t, syscall.Kill(tasks[2].PID(), syscall.SIGTERM))
		must.NoError(t, c.StopJob(t.Context(), "halted"))
	}), 2,
		"done app fresh 0 finished$", "done side fresh 0 finished$", "system app fresh 0 survived$",
		`halted app fresh 0 stopped \(harmed\)`, `halted side fresh 0 stopped \(harmed\)`, "2 of 6 tasks harmed",
		"service app it would wait for the servers, since stale_reboot is not set", "3 of 6 tasks could not start")

	late := scenario.RunJob(t, client, cluster.Job{Name: "late"})
	must.Eq(t, "", late.Env("HOLDOVER_DRILL_CUTS"))
	scenario.CutAndNotice(t, c, client)
	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, tasks[1]))
	scenario.Consistently(t, 2*time.Second, scenario.Dead(tasks[0]))
}
