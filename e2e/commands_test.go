package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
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
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func readHistory(t *testing.T, client *cluster.Client) (outages []structs.Outage) {
	t.Helper()
	must.NoError(t, json.Unmarshal([]byte(holdover(t, client, "history", "-json").Stdout), &outages))
	return outages
}

// mustPrint checks the exit code, and that each pattern matches the output. A
// space in a pattern stands for a column's padding too.
func mustPrint(t *testing.T, out cluster.Output, code int, patterns ...string) {
	t.Helper()
	must.Eq(t, code, out.ExitCode, must.Sprint(out))
	for _, pattern := range patterns {
		must.RegexMatch(t, regexp.MustCompile("(?m)"+strings.ReplaceAll(pattern, " ", " +")), out.String())
	}
}

func scrapeMetrics(t *testing.T, address string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	must.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	must.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	return string(body)
}

func TestCommandsFollowAnOutage(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, cluster.Options{Vault: true, Consul: true})
	putEverywhere(t, c, "app", "hunter2")
	port, err := c.ReservePort()
	must.NoError(t, err)
	metrics := fmt.Sprint("127.0.0.1:", port)
	client := startHoldover(t, c, cluster.ClientOptions{Args: []string{"-metrics-address=" + metrics}})
	jobs := readers("app", "app")
	jobs[1].NoDisconnect = true
	tasks := runJobs(t, client, jobs[1], jobs[2], readers("purged", "app")[2])
	consul, vault, purged := tasks[0], tasks[1], tasks[2]
	mustPrint(t, holdover(t, client, "status"), 0, "3 fresh", `WARNING: .*"app-consul" has no disconnect.lost_after`)
	mustPrint(t, holdover(t, client, "history"), 0, "No outages")
	mustPrint(t, holdover(t, client, "config", "validate", client.ConfigDir()), 0, "72h")

	c.Consul.Link.Refuse()
	c.Vault.Link.Refuse()
	eventually(t, patience, tasksAre(t, client, structs.StateStale, tasks...))
	mustPrint(t, holdover(t, client, "status"), 2, "^vault down", "^nomad up", `app-consul app stale \d+s (71h59m|72h)`,
		`app-vault app stale \d+s (59m|1h)`)
	mustPrint(t, holdover(t, client, "alloc", "status", consul.AllocID[:6]), 0, `^consul key "app" \(shared\) stale \d+s (71h59m|72h)`)
	shown := holdover(t, client, "alloc", "status", vault.AllocID)
	mustPrint(t, shown, 0, `^vault secret "kv1/app" stale \d+s (71h59m|72h)`, `^vault \(token\) stale \d+s - expires in`)
	must.StrNotContains(t, shown.String(), "hunter2")

	// What is purged stays gone through a restart, and only that.
	mustPrint(t, holdover(t, client, "cache", "purge", purged.AllocID[:8]), 0, "Dropped 2 answers")
	must.NoError(t, client.Stop(ctx, syscall.SIGKILL))
	mustPrint(t, holdover(t, client, "status"), 1, `not running.*start it with "holdover agent"`)
	must.NoError(t, os.Remove(purged.RenderedPath(0)))
	must.NoError(t, client.Start(ctx))
	eventually(t, patience, tasksAre(t, client, structs.StateBlocked, purged), tasksAre(t, client, structs.StateStale, consul, vault))
	eventually(t, patience, serversHaveEvent(t, structs.EventBlocked, purged), rendered("", purged), running(1, tasks...))
	mustPrint(t, holdover(t, client, "status"), 2, "^BLOCKED: .*"+purged.AllocID[:8]+".*does not supervise")
	mustPrint(t, cluster.Output{Stdout: scrapeMetrics(t, metrics)}, 0,
		`^holdover_upstream_state\{kind="vault",name="default",state="down"\} 1$`,
		`^holdover_upstream_state\{kind="nomad",name="default",state="up"\} 1$`,
		`^holdover_stale_answers_total\{kind="vault",name="default"\} [1-9]`,
		`^holdover_tasks\{state="stale"\} 2$`, `^holdover_tasks\{state="blocked"\} 1$`,
		`^holdover_oldest_answer_age_seconds [1-9]`, `^holdover_cache_entries 3$`, `^holdover_cache_write_failures_total 0$`)

	c.Links().Flow()
	eventually(t, patience, func() error {
		for _, outage := range readHistory(t, client) {
			if outage.Tasks[0].Outcome == "" {
				return fmt.Errorf("the outage of %s is not over", outage.Kind)
			}
		}
		return nil
	})
	// Each restart fell within an outage or after it, and added none.
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.SliceLen(t, 2, readHistory(t, client))
	mustPrint(t, holdover(t, client, "history"), 0,
		`Z consul \w+ 1 app-consul 1 survived`, `Z vault \w+ 1 app-vault, purged-vault 1 restarted, 1 survived`,
		"purged-vault app blocked restarted", `^vault \.*#+\.+$`)
	mustPrint(t, holdover(t, client, "cache", "purge", "-all"), 0, `Dropped [1-9]`)
}

func TestCommandsCopeWithBadInput(t *testing.T) {
	t.Parallel()
	const escape = "\x1b[2J\u009b\u202e"
	c := startCluster(t, cluster.Options{})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := startHoldover(t, c, cluster.ClientOptions{Template: fmt.Sprintf("stale_key_file = %q", c.Dir)}) // which cannot be read
	job := policyJob("odd")
	job.NoDisconnect, job.Meta = true, metaStaleOK(escape)
	job.Edit = func(job *api.Job) { job.TaskGroups[0].Name = new("group" + escape) }
	task := runJob(t, client, job)

	for _, args := range [][]string{
		{"status"}, {"status", "-verbose"}, {"status", "-json"}, {"status", "-t={{range .Tasks}}{{.Group}}{{end}}"},
		{"alloc", "status", task.AllocID}, {"alloc", "status", "zz"}, {"drill", "nomad"},
	} {
		shown := holdover(t, client, args...).String()
		must.StrContains(t, shown, "[2J", must.Sprint(args))
		must.False(t, strings.ContainsAny(shown, "\x1b\u009b\u202e"), must.Sprintf("%s printed %q", args, shown))
	}
	must.RegexMatch(t, regexp.MustCompile(`WARNING: The cache is not durable.*is a directory`), holdover(t, client, "status").Stdout)
	mustPrint(t, holdover(t, client, "alloc", "status", "zz"), 1, "no allocation on this node", task.AllocID)
	mustPrint(t, holdover(t, client, "cache", "purge", "zz"), 1, "no allocation on this node")
	mustPrint(t, holdover(t, client, "status", "-data-dir="+filepath.Join(c.Dir, "none")), 1, "no data directory.*-data-dir")
	mustPrint(t, holdover(t, client, "drill", "vault"), 1, "does not relay vault")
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
	c := startCluster(t, cluster.Options{Consul: true})
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": "one"}))
	client := startHoldover(t, c, cluster.ClientOptions{})
	job := policyJob("fragile")
	job.NoDisconnect = true
	task := runJob(t, client, job)

	mustPrint(t, holdover(t, client, "drill", "all"), 1, task.AllocID[:8]+" fragile group disconnect.lost_after is not set", `\[y/N\]`, "nothing was cut")
	mustPrint(t, holdover(t, client, "status"), 0)

	cmd := client.HoldoverCommand(t.Context(), "drill", "nomad", "-for=6s")
	cmd.Stdin = strings.NewReader("y\n")
	must.NoError(t, cmd.Start())
	eventually(t, patience, upstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
	must.NoError(t, cmd.Process.Kill())
	must.EqError(t, cmd.Wait(), "signal: killed")
	must.ErrorContains(t, client.Call(t.Context(), "GET", "/v1/var/app", nil, nil), "unreachable")
	eventually(t, patience, func() error { return client.Call(t.Context(), "GET", "/v1/var/app", nil, nil) })
	outages := readHistory(t, client)
	must.SliceLen(t, 1, outages)
	must.True(t, outages[0].Drill)
	must.GreaterEq(t, 6*time.Second, time.Duration(outages[0].Seconds)*time.Second)
}
