//go:build full

package outage

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// A fate is what became of a task, in the words of the manual's table.
type fate string

const (
	fateRuns      fate = "keeps running"
	fateKilled    fate = "killed"
	fateStaysDead fate = "stays dead"
	fateRestarted fate = "started again"
	fateFails     fate = "fails"
	fateWaits     fate = "waits"
	fateStarts    fate = "waits, then starts"
)

// fates are those on stock Nomad, on tuned stock Nomad, and under Holdover.
type fates [3]fate

// TestFullComparison puts three clients through the same outages, and logs the
// table that the manual shows. Tuned is the best that stock Nomad offers:
// endless retries, lost_after, and no restart for a new Vault token.
func TestFullComparison(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	r := &comparison{t: t, cluster: c, clients: [3]*cluster.Client{
		scenario.StartClient(t, c, cluster.ClientOptions{}),
		scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries}),
		scenario.StartHoldover(t, c, cluster.ClientOptions{Template: "stale_reboot = true"}),
	}}
	jobs := scenario.Readers("app", "app")
	nomad, consul, vault := jobs[0], jobs[1], jobs[2]

	for _, cut := range []struct {
		name  string
		job   cluster.Job
		links cluster.Links
	}{
		{"Servers", nomad, c.ServerLinks()},
		{"Consul", consul, cluster.Links{c.Consul.Link}},
		{"Vault", vault, cluster.Links{c.Vault.Link}},
	} {
		r.run(cut.job)
		cut.links.Refuse()
		r.record(cut.name+" cut for longer than the retries", fates{fateKilled, fateRuns, fateRuns})
	}

	r.run(consul)
	c.Consul.Link.Refuse()
	r.restartAgents()
	r.expect(fates{fateKilled, fateRuns, fateRuns})
	for i, task := range r.tasks[1:] {
		must.NoError(t, task.Crash())
		r.felled[1+i] = true
	}
	r.record("Agent restarts in a Consul outage, then the task crashes", fates{fateKilled, fateStaysDead, fateRestarted})

	r.run(cluster.Job{Name: "service", Services: []string{"db"}})
	c.ServerLinks().Refuse()
	r.restartAgents()
	r.record("Agent restarts with the servers cut; the group has a Nomad service", fates{fateKilled, fateKilled, fateRuns})

	r.run(vault)
	c.Links().Refuse()
	r.onEach(func(client *cluster.Client) error { return client.Reboot(t.Context()) })
	r.felled = [3]bool{true, true, true}
	r.record("Power cut with everything cut (`stale_reboot = true`)", fates{fateStaysDead, fateStaysDead, fateRestarted})

	// The retries are also how long a new task may wait.
	r.clients[0].Options.Retries, r.clients[2].Options.Retries = cluster.DefaultRetries, cluster.DefaultRetries
	r.reset()
	c.Vault.Link.Refuse()
	r.submit(vault)
	r.expect(fates{fateFails, fateFails, fateWaits})
	r.waited = true
	c.Vault.Link.Flow()
	r.record("New job during a Vault outage", fates{fateFails, fateFails, fateStarts})

	t.Logf("\n| Event | Stock | Tuned stock | Holdover |\n|---|---|---|---|\n%s", strings.Join(r.rows, "\n"))
}

type comparison struct {
	t       *testing.T
	cluster *cluster.Cluster
	clients [3]*cluster.Client
	rows    []string

	tasks  []*cluster.Task // this scenario's, one a client
	felled [3]bool         // the scenario itself ended the task's process
	waited bool            // a task was seen to wait for its first start
}

func (r *comparison) onEach(do func(*cluster.Client) error) {
	r.t.Helper()
	var group errgroup.Group
	for _, client := range r.clients {
		group.Go(func() error { return do(client) })
	}
	must.NoError(r.t, group.Wait())
}

func (r *comparison) restartAgents() {
	r.onEach(func(client *cluster.Client) error { return client.Restart(r.t.Context(), syscall.SIGTERM) })
}

// reset ends a scenario. A restart spares the wait for stock clients to notice
// that the links are back.
func (r *comparison) reset() {
	ctx := r.t.Context()
	r.cluster.Links().Flow()
	for _, task := range r.tasks {
		must.NoError(r.t, r.cluster.StopJob(ctx, task.JobID))
	}
	if len(r.tasks) > 0 {
		r.onEach(func(client *cluster.Client) error { return client.Reboot(ctx) })
		r.onEach(func(client *cluster.Client) error { return client.WaitReady(ctx) })
	}
	r.tasks, r.felled = nil, [3]bool{}
}

func (r *comparison) submit(job cluster.Job) {
	for i, client := range r.clients {
		own := job
		own.Name = fmt.Sprintf("%s-%d-%s", job.Name, len(r.rows), client.Name)
		own.NoDisconnect = i == 0
		if i == 1 && job.Vault {
			own.VaultChangeMode = "noop"
		}
		r.tasks = append(r.tasks, scenario.SubmitJob(r.t, client, own))
	}
}

func (r *comparison) run(job cluster.Job) {
	r.reset()
	r.submit(job)
	for _, task := range r.tasks {
		must.NoError(r.t, task.WaitStarted(r.t.Context()))
	}
}

// expect waits for the fates, and then for long enough that a task which was
// only slower to die, or to start, would show.
func (r *comparison) expect(want fates) {
	r.t.Helper()
	met := func() error {
		if got := (fates{r.fate(0), r.fate(1), r.fate(2)}); got != want {
			return fmt.Errorf("the fates are %q, want %q", got, want)
		}
		return nil
	}
	scenario.Eventually(r.t, scenario.Patience, met)
	scenario.Consistently(r.t, 10*time.Second, met)
}

func (r *comparison) record(event string, want fates) {
	r.t.Helper()
	r.expect(want)
	r.rows = append(r.rows, fmt.Sprintf("| %s | %s | %s | %s |", event, want[0], want[1], want[2]))
	r.t.Log(r.rows[len(r.rows)-1])
}

func (r *comparison) fate(side int) fate {
	task := r.tasks[side]
	switch starts, alive := len(task.Starts()), task.Alive(); {
	case starts == 0:
		alloc, err := task.Allocation(r.t.Context())
		must.NoError(r.t, err)
		if alloc.ClientStatus == api.AllocClientStatusFailed {
			return fateFails
		}
		return fateWaits
	case starts == 1 && alive && r.waited:
		return fateStarts
	case starts == 1 && alive:
		return fateRuns
	case starts == 1 && r.felled[side]:
		return fateStaysDead
	case starts == 1:
		return fateKilled
	case starts == 2 && alive:
		return fateRestarted
	default:
		return fate(fmt.Sprintf("%d starts, alive=%t", starts, alive))
	}
}
