package vault

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const shortTTL = 20 * time.Second

// roleJob's template restarts nothing, so each restart is its token's.
func roleJob(name, role string) cluster.Job {
	job := scenario.VaultJob(name, "noop", scenario.VaultValue)
	job.VaultRole = role
	return job
}

// endingJobs have the two kinds of token that Nomad never renews.
func endingJobs(prefix string) []cluster.Job {
	expiring := roleJob(prefix+"-expiring", "short")
	expiring.Edit = func(job *api.Job) { job.TaskGroups[0].Tasks[0].Vault.AllowTokenExpiration = new(true) }
	return []cluster.Job{roleJob(prefix+"-batch", "batch"), expiring}
}

// fetchKeysFromNomad has Vault check identities as most do, and returns its link to the servers.
func fetchKeysFromNomad(t *testing.T, c *cluster.Cluster) *cluster.Link {
	port, err := c.ReservePort()
	must.NoError(t, err)
	link, err := cluster.NewLink(fmt.Sprint("127.0.0.1:", port), strings.TrimPrefix(c.Servers[0].URL, "http://"))
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, link.Close()) })
	must.NoError(t, c.Vault.Write(t.Context(), "auth/jwt-nomad/config", map[string]string{"jwks_url": "http://" + link.Addr() + "/.well-known/jwks.json"}))
	return link
}

func statusSays(t *testing.T, client *cluster.Client, text string) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
		if got := fmt.Sprintf("%+v", status); err == nil && !strings.Contains(got, text) {
			return fmt.Errorf("status lacks %q: %s", text, got)
		}
		return err
	}
}

// One outage of the whole centre ends every token, and each task loses its own in another way.
func TestNoTokenEndsATask(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, ServerHCL: scenario.LongGrace})
	keys, lostRoles := fetchKeysFromNomad(t, c), []cluster.VaultRole{{Name: "lost", Period: shortTTL}, {Name: "lost-long", Period: time.Hour}}
	for _, role := range append([]cluster.VaultRole{{Name: "short", Period: shortTTL}, {Name: "batch", TTL: 2 * shortTTL, Batch: true}}, lostRoles...) {
		must.NoError(t, c.Vault.PutRole(ctx, role))
	}
	scenario.PutVaultValue(t, c, "one")
	client, stock := scenario.StartHoldover(t, c, cluster.ClientOptions{}), scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})
	as205 := scenario.StartHoldover(t, c, cluster.ClientOptions{Env: []string{"HOLDOVER_TEST_NOMAD_VERSION=2.0.5"}})
	on205 := scenario.RunJob(t, as205, roleJob("on205", "short"))
	firstEnds := vaultTokenExpiry(t, c, on205)
	controls := scenario.RunJobs(t, stock, endingJobs("stock")...)
	ours := scenario.RunJobs(t, client, append(endingJobs("ours"), roleJob("short", "short"), roleJob("forgotten", "lost"), roleJob("not-due", "lost-long"))...)
	ending, short, forgotten, notDue, all := ours[:2], ours[2], ours[3], ours[4], slices.Concat(ours, controls, []*cluster.Task{on205})

	// Vault forgets a token and its role, as after a restore from an old snapshot.
	for i, task := range ours[3:] {
		must.NoError(t, c.Vault.Delete(ctx, "auth/jwt-nomad/role/"+lostRoles[i].Name))
		must.NoError(t, c.Vault.RevokeToken(ctx, task.Env("VAULT_TOKEN")))
	}
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateDenied, forgotten, notDue), statusSays(t, client, "its role does not exist"))
	// Nomad 2.0.5 is told of no renewal, so they are all Holdover's.
	scenario.Consistently(t, time.Until(firstEnds.Add(time.Second)), scenario.Running(1, all...), vaultTokensWork(t, c, on205))

	// A seal also makes Vault forget the servers' keys.
	c.Links().Refuse()
	keys.Refuse()
	must.NoError(t, c.Vault.Seal(ctx))
	must.NoError(t, c.Vault.Unseal(ctx))
	scenario.PutVaultValue(t, c, "two")
	scenario.Eventually(t, scenario.Patience, scenario.EachTask(all, func(task *cluster.Task) error {
		if vaultTokensWork(t, c, task)() == nil {
			return errors.New("has a live token")
		}
		return nil
	}))

	c.Vault.Link.Flow()
	undisturbed := []scenario.Condition{scenario.Running(1, all...), scenario.Rendered("one", all...)}
	scenario.Eventually(t, scenario.Patience, statusSays(t, client, "Vault cannot fetch the keys"), scenario.TasksAre(t, client, structs.StateStale, short))
	scenario.Consistently(t, 10*time.Second, undisturbed...)

	keys.Flow()
	c.Links().Flow()
	for _, role := range lostRoles {
		must.NoError(t, c.Vault.PutRole(ctx, role))
	}
	settled := []scenario.Condition{
		scenario.Running(2, short, forgotten), scenario.RestartedOnNewToken(t, c, short, forgotten), scenario.Rendered("two", short, forgotten, on205),
		scenario.Running(1, slices.Concat(ending, controls, []*cluster.Task{on205})...), scenario.Rendered("one", slices.Concat(ending, controls)...),
		scenario.TasksAre(t, client, structs.StateFresh, short, forgotten), scenario.TasksAre(t, client, structs.StateDenied, ending...),
		scenario.TasksAre(t, as205, structs.StateFresh, on205), statusSays(t, as205, "has a dead VAULT_TOKEN"),
		// Nomad can hear of a dead token only at a renewal, and this one's is half an hour away.
		scenario.Running(1, notDue), scenario.Rendered("two", notDue), statusSays(t, client, `job "not-due" has a dead VAULT_TOKEN until Nomad next renews it`),
	}
	scenario.Eventually(t, scenario.Patience, settled...)
	scenario.Consistently(t, 3*time.Second, settled...)

	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, short, forgotten, notDue), scenario.RestartedOnNewToken(t, c, notDue), scenario.Running(1, ending...))

	// No login has leaked: there is the root token, and one for each task that logged in again.
	var live struct{ Data struct{ Keys []string } }
	must.NoError(t, c.Vault.Call(ctx, "LIST", "/v1/auth/token/accessors", nil, &live))
	must.SliceLen(t, 1+4, live.Data.Keys)
}

// Nomad before 1.10.2 drops the change_mode of a render that comes while the task
// restarts for its new token.
func TestASecretThatChangesAsTheTokenExpiresReachesTheProcess(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Nomad: programs.Nomad19, Vault: true, VaultTokenPeriod: 12 * time.Second})
	scenario.PutVaultValue(t, c, "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	var jobs []cluster.Job
	for _, name := range []string{"a", "b", "c"} {
		jobs = append(jobs, cluster.Job{Name: name, Vault: true, Templates: []cluster.Template{{Text: "VALUE=" + scenario.VaultValue, Env: true}}})
	}
	tasks := scenario.RunJobs(t, client, jobs...)

	c.Vault.Link.Refuse()
	must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "two"}))
	scenario.Consistently(t, 13*time.Second, scenario.Running(1, tasks...))
	c.Vault.Link.Flow()
	current := []scenario.Condition{scenario.RestartedOnNewToken(t, c, tasks...), scenario.EachTask(tasks, func(task *cluster.Task) error {
		if got := task.Env("VALUE"); got != "two" || !task.Alive() {
			return fmt.Errorf("has VALUE=%s and alive=%t, with the file %q", got, task.Alive(), task.Rendered(0))
		}
		return nil
	})}
	scenario.Eventually(t, scenario.Patience, current...)
	scenario.Consistently(t, 2*time.Second, current...)
}
