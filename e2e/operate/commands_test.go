package operate

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestCommandsFollowAnOutage(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "hunter2")
	port, err := c.ReservePort()
	must.NoError(t, err)
	metrics := fmt.Sprint("127.0.0.1:", port)
	logs := t.TempDir()
	logging := fmt.Sprintf("log_file = %q\nlog_rotate_bytes = 2000\n", logs+"/")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Args: []string{"-metrics-address=" + metrics}, HCL: logging})
	jobs := scenario.Readers("app", "app")
	jobs[1].NoDisconnect = true
	tasks := scenario.RunJobs(t, client, jobs[1], jobs[2], scenario.Readers("purged", "app")[2])
	consul, vault, purged := tasks[0], tasks[1], tasks[2]
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 0, "3 fresh", `^WARNING \(no-lost-after\): .*"app-consul" has no disconnect.lost_after.*\n Remedy: Add`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "history"), 0, "No outages")
	scenario.MustPrint(t, scenario.Holdover(t, client, "config", "validate", client.ConfigDir()), 0, "72h")

	c.Consul.Link.Refuse()
	c.Vault.Link.Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateStale, tasks...))
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, "^vault down", "^nomad up", `app-consul app stale \d+s (71h59m|72h)`,
		`app-vault app stale \d+s (71h59m|72h)`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", consul.AllocID[:6]), 0, `^consul key "app" \(shared\) stale \d+s (71h59m|72h)`)
	shown := scenario.Holdover(t, client, "alloc", "status", vault.AllocID)
	scenario.MustPrint(t, shown, 0, `^vault secret "kv1/app" stale \d+s (71h59m|72h)`, `^vault \(token\) stale \d+s - expires in`)
	must.StrNotContains(t, shown.String(), "hunter2")
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", "app-vault"), 0, "^ID = "+vault.AllocID)

	// What is purged stays gone through a restart, and only that.
	scenario.MustPrint(t, scenario.Holdover(t, client, "cache", "purge", purged.AllocID[:8]), 0, "Dropped 2 answers")
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 1, `not running.*start it with "holdover agent"`)
	must.NoError(t, os.Remove(purged.RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateBlocked, purged), scenario.TasksAre(t, client, structs.StateStale, consul, vault))
	scenario.Eventually(t, scenario.Patience, scenario.ServersHaveEvent(t, structs.EventBlocked, purged), scenario.Rendered("", purged), scenario.Running(1, tasks...))
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 2, `^WARNING \(blocked\): .*`+purged.AllocID[:8], `^WARNING \(unsupervised\): .*`+purged.AllocID[:8])
	scenario.MustPrint(t, cluster.Output{Stdout: scenario.ScrapeMetrics(t, metrics)}, 0,
		`^holdover_upstream_state\{kind="vault",name="default",state="down"\} 1$`,
		`^holdover_upstream_state\{kind="nomad",name="default",state="up"\} 1$`,
		`^holdover_stale_answers_total\{kind="vault",name="default"\} [1-9]`,
		`^holdover_tasks\{state="stale"\} 2$`, `^holdover_tasks\{state="blocked"\} 1$`,
		`^holdover_oldest_answer_age_seconds [1-9]`, `^holdover_cache_entries 3$`, `^holdover_cache_write_failures_total 0$`)

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, func() error {
		for _, outage := range scenario.ReadHistory(t, client) {
			if outage.Tasks[0].Outcome == "" {
				return fmt.Errorf("the outage of %s is not over", outage.Kind)
			}
		}
		return nil
	})
	// Each restart fell within an outage or after it, and added none.
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.SliceLen(t, 2, scenario.ReadHistory(t, client))
	scenario.MustPrint(t, scenario.Holdover(t, client, "history"), 0,
		`Z consul \w+ 1 app-consul 1 survived`, `Z vault \w+ 1 app-vault, purged-vault 1 restarted, 1 survived`,
		"purged-vault app blocked restarted", `^vault \.*#+\.+$`)
	scenario.MustPrint(t, scenario.Holdover(t, client, "cache", "purge", "-all"), 0, `Dropped [1-9]`)

	// An outage ends when its upstream is taken out of the configuration.
	c.Vault.Link.Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, client, structs.UpstreamDown), func() error {
		if outages := scenario.ReadHistory(t, client); len(outages) != 3 {
			return fmt.Errorf("the history is %v", outages)
		}
		return nil
	})
	scenario.MustPrint(t, scenario.Holdover(t, client, "history"), 0, "ongoing")
	client.Options.HCL += "vault { enabled = false }"
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	history := scenario.Holdover(t, client, "history")
	scenario.MustPrint(t, history, 0, "Z vault .* removed from the configuration")
	must.StrNotContains(t, history.Stdout, "ongoing")

	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	mustHaveEachLineOnce(t, logs, client.Log())
}

// mustHaveEachLineOnce looks for Holdover's lines in the files that Nomad has rotated.
func mustHaveEachLineOnce(t *testing.T, dir, stdout string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "nomad*.log"))
	must.NoError(t, err)
	must.Greater(t, 2, len(files))
	var rotated []byte
	for _, file := range files {
		text, err := os.ReadFile(file)
		must.NoError(t, err)
		rotated = append(rotated, text...)
	}
	ours := regexp.MustCompile(`(?m)^\S+ \[\w+\] +holdover[.:].*$`)
	must.SliceNotEmpty(t, ours.FindAllString(stdout, -1))
	must.SliceContainsAll(t, ours.FindAllString(stdout, -1), ours.FindAllString(string(rotated), -1))
}

func TestCommandsCopeWithBadInput(t *testing.T) {
	t.Parallel()
	const escape = "\x1b[2J\u009b\u202e"
	c := scenario.StartCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: fmt.Sprintf("stale_key_file = %q", c.Dir)}) // which cannot be read
	job := scenario.PolicyJob("odd")
	job.NoDisconnect, job.Meta = true, scenario.MetaStaleOK(escape)
	job.Edit = func(job *api.Job) { job.TaskGroups[0].Name = new("group" + escape) }
	task := scenario.RunJob(t, client, job)

	for _, args := range [][]string{
		{"status"}, {"status", "-verbose"}, {"status", "-json"}, {"status", "-t={{range .Tasks}}{{.Group}}{{end}}"},
		{"alloc", "status", task.AllocID}, {"alloc", "status", "zz"}, {"drill", "nomad"},
	} {
		shown := scenario.Holdover(t, client, args...).String()
		must.StrContains(t, shown, "[2J", must.Sprint(args))
		must.False(t, strings.ContainsAny(shown, "\x1b\u009b\u202e"), must.Sprintf("%s printed %q", args, shown))
	}
	must.RegexMatch(t, regexp.MustCompile(`WARNING \(not-durable\): The cache is not durable.*is a directory`), scenario.Holdover(t, client, "status").Stdout)
	scenario.MustPrint(t, scenario.Holdover(t, client, "alloc", "status", "zz"), 1, "no allocation on this node", task.AllocID)
	scenario.MustPrint(t, scenario.Holdover(t, client, "cache", "purge", "zz"), 1, "no allocation on this node")
	scenario.MustPrint(t, scenario.Holdover(t, client, "status", "-data-dir="+filepath.Join(c.Dir, "none")), 1, "no data directory.*-data-dir")
	scenario.MustPrint(t, scenario.Holdover(t, client, "drill", "vault"), 1, "does not relay vault")
	must.StrContains(t, statusWithoutPermission(t, c, client), "run this as the agent's user")
}

// statusWithoutPermission runs status as another user, if we can become one.
// Otherwise it takes our own permission away.
func statusWithoutPermission(t *testing.T, c *cluster.Cluster, client *cluster.Client) string {
	cmd := client.HoldoverCommand(t.Context(), "status")
	if os.Geteuid() == 0 {
		program, err := os.ReadFile(cmd.Path)
		must.NoError(t, err)
		cmd.Path = filepath.Join(c.Dir, "holdover-for-nobody")
		syscall.ForkLock.RLock() // a child forked meanwhile would keep the file busy
		err = os.WriteFile(cmd.Path, program, 0o755)
		syscall.ForkLock.RUnlock()
		must.NoError(t, err)
		for dir := client.DataDir(); strings.HasPrefix(dir, c.Dir); dir = filepath.Dir(dir) {
			must.NoError(t, os.Chmod(dir, 0o755))
		}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
	} else {
		must.NoError(t, os.Chmod(filepath.Join(client.DataDir(), "holdover", "api.sock"), 0))
	}
	out, err := cmd.CombinedOutput()
	must.EqError(t, err, "exit status 1")
	return string(out)
}

func TestADrillEndsByItselfAndAsksFirst(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	job := scenario.PolicyJob("fragile")
	job.NoDisconnect = true
	task := scenario.RunJob(t, client, job)

	scenario.MustPrint(t, scenario.Holdover(t, client, "drill", "all"), 1, task.AllocID[:8]+" fragile group disconnect.lost_after is not set", `\[y/N\]`, "nothing was cut")
	scenario.MustPrint(t, scenario.Holdover(t, client, "status"), 0)

	cmd := client.HoldoverCommand(t.Context(), "drill", "nomad", "-for=6s")
	cmd.Stdin = strings.NewReader("y\n")
	must.NoError(t, cmd.Start())
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
	must.NoError(t, cmd.Process.Kill())
	must.EqError(t, cmd.Wait(), "signal: killed")
	must.ErrorContains(t, client.Call(t.Context(), "GET", "/v1/var/app", nil, nil), "unreachable")
	scenario.Eventually(t, scenario.Patience, func() error { return client.Call(t.Context(), "GET", "/v1/var/app", nil, nil) })
	outages := scenario.ReadHistory(t, client)
	must.SliceLen(t, 1, outages)
	must.True(t, outages[0].Drill)
	must.GreaterEq(t, 6*time.Second, time.Duration(outages[0].Seconds)*time.Second)
}
