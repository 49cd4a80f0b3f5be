package control

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// queries are those of readers, in order.
var queries = []string{`nomadVar "app"`, `key "app"`, `secret "kv1/app"`, `secret "kv2/app"`}

// override has each of the readers' tasks render the value, in the promised time.
func override(t *testing.T, client *cluster.Client, tasks []*cluster.Task, value string) {
	t.Helper()
	scenario.Quietly(t, func() {
		for i, task := range tasks {
			args, input := []string{"override", "set", task.AllocID[:8], task.Name, queries[i], "value=-"}, value
			if task.JobID == "key" {
				args, input = append(args[:5], "-", "-shared"), value+"-rest"
			}
			command := client.HoldoverCommand(t.Context(), args...)
			command.Stdin = strings.NewReader(input + "\n")
			out, err := command.CombinedOutput()
			must.NoError(t, err, must.Sprint(string(out)))
			must.StrNotContains(t, string(out), value)
			must.StrNotContains(t, string(out), "is new")
			must.StrNotContains(t, string(out), "arrives late")
			scenario.WithinOf(t, time.Now(), 3*time.Second, queries[i]+" is rendered", scenario.Rendered("VALUE="+value+"-rest", task))
		}
	})
	scenario.Eventually(t, scenario.Patience, startedWith(value+"-rest", tasks...))
}

func TestAnOverrideLastsUntilItIsClearedOrTheUpstreamChanges(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ServerHCL: scenario.LongGrace})
	put(t, c, "real")
	client := startNode(t, c, edgeNode)
	tasks := scenario.RunJobs(t, client, readers...)
	variable, key, kv1, kv2 := tasks[0], tasks[1], tasks[2], tasks[3]
	all := slices.Repeat([]structs.ControlKind{structs.ControlOverride}, len(tasks))

	cut(t, client, c.Links().Refuse)
	const value = "s3cret-of-the-night"
	for refusal, args := range map[string][]string{
		`does not ask that query.*\n nomadVar "app"`: {variable.AllocID, "app", `nomadVar "other"`, "value=" + value},
		`no such task; it has:\n app`:                {variable.AllocID, queries[0], "value=" + value, "more=1"},
		`give name=value`:                            {variable.AllocID, "app", queries[0], value},
		`leave -shared out`:                          {"-shared", kv2.AllocID, "app", queries[3], "value=" + value},
		`every reader on this node; give -shared`:    {key.AllocID, "app", queries[1], value},
	} {
		out := operate(t, client, append([]string{"override", "set"}, args...)...)
		scenario.MustPrint(t, out, 1, refusal)
		must.StrNotContains(t, out.String(), value)
	}
	must.NoError(t, inForce(t, client)())

	override(t, client, tasks, "first")
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	scenario.Consistently(t, 3*time.Second, scenario.Running(2, tasks...), startedWith("first-rest", tasks...))

	c.Links().Stall()
	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, tasks...), startedWith("first-rest", tasks...))
	override(t, client, tasks, value)
	for _, args := range [][]string{{"status"}, {"alloc", "status", kv2.AllocID}, {"override", "list"}, {"override", "list", "-json"}, {"history"}} {
		out := operate(t, client, args...).String()
		must.StrContains(t, out, "kv2/app")
		must.StrNotContains(t, out, value)
	}
	must.StrNotContains(t, client.Log(), value)
	mustNotBeOnDisk(t, filepath.Join(client.DataDir(), "holdover"), value)

	// The way back leads through the cache too.
	scenario.MustPrint(t, operate(t, client, "override", "clear", variable.AllocID, "app", queries[0]), 0, "no longer overridden")
	scenario.Eventually(t, scenario.Patience, startedWith("real-rest", variable), knownToRun(t, client, variable, 3))
	override(t, client, tasks[:1], value)

	c.Links().Flow()
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateFresh, tasks...), scenario.ServersHaveEvent(t, structs.EventOverridden, tasks...),
		fleetMarks(t, c, structs.ControlOverride))
	scenario.MustPrint(t, operate(t, client, "cache", "purge", variable.AllocID), 0, "leaves overrides in force")
	scenario.Consistently(t, 2*time.Second, inForce(t, client, all...), scenario.Running(6, variable), scenario.Running(4, key, kv1, kv2))

	// The upstreams catch up with the override, or move past it.
	must.NoError(t, c.PutVariable(t.Context(), "app", map[string]string{"value": value, "rest": "-rest"}))
	must.NoError(t, c.Vault.PutKV1(t.Context(), "app", map[string]string{"value": value, "rest": "-rest"}))
	must.NoError(t, c.Consul.Put(t.Context(), "app", "newer"))
	scenario.MustPrint(t, operate(t, client, "override", "clear", kv2.AllocID, "app", queries[3]), 0)
	scenario.Eventually(t, scenario.Patience, inForce(t, client), startedWith("newer", key), startedWith("real-rest", kv2), fleetMarks(t, c))
	scenario.Consistently(t, 2*time.Second, scenario.Running(6, variable), scenario.Running(4, kv1), scenario.Running(5, key, kv2))
	scenario.MustPrint(t, operate(t, client, "history"), 0, "override set "+localUser(t), `override ended .*key "app".*the upstream's value has changed`)
	scenario.PutVariable(t, c, "app", "last")
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("VALUE=last", variable))
}

// knownToRun holds once Nomad has told Holdover that a task's restart is over, which takes up
// to 10 s in an outage. Until then a change may be held back.
func knownToRun(t *testing.T, client *cluster.Client, task *cluster.Task, restarts uint64) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
		if err == nil && !slices.ContainsFunc(status.Tasks, func(s structs.Task) bool {
			return s.AllocID == task.AllocID && s.RunState == "running" && s.Restarts == restarts
		}) {
			err = fmt.Errorf("status has the tasks %+v, want %s running after %d restarts", status.Tasks, task, restarts)
		}
		return err
	}
}

func mustNotBeOnDisk(t *testing.T, dir, value string) {
	t.Helper()
	must.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			must.False(t, bytes.Contains(content, []byte(value)), must.Sprint(path, " has the value"))
		}
		return err
	}))
}

func TestAnOverrideStandsInForWhatIsDeniedExpiredOrMissing(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ServerHCL: scenario.LongGrace})
	put(t, c, "real")
	audit := filepath.Join(t.TempDir(), "audit")
	must.NoError(t, c.Vault.Write(t.Context(), "sys/audit/file", map[string]any{"type": "file", "options": map[string]string{"file_path": audit}}))
	client := startNode(t, c, edgeNode)
	brief := readers[0]
	brief.Meta = map[string]string{structs.MetaStaleLimit: "2s"}
	tasks := scenario.RunJobs(t, client, brief, readers[2], readers[3],
		reader("missing", `{{ keyOrDefault "none" "no" }}-{{ if nomadVarExists "none" }}{{ with nomadVar "none" }}{{ .value }}{{ end }}{{ end }}`),
		reader("lease", `{{ with secret "kv2/app" }}{{ .LeaseDuration }}{{ end }}{{ with secret "dynamic/creds/app" }}{{ end }}`))
	expired, denied, healthy, missing, lease := tasks[0], tasks[1], tasks[2], tasks[3], tasks[4]
	set := func(task *cluster.Task, args ...string) cluster.Output {
		return operate(t, client, append([]string{"override", "set", task.AllocID, task.Name}, args...)...)
	}

	scenario.MustPrint(t, set(lease, `secret "dynamic/creds/app"`, "password=x"), 1, "only a Nomad variable, a Consul key, or a KV secret")
	scenario.MustPrint(t, set(lease, queries[3], "value=x"), 0, "arrives late")
	scenario.MustPrint(t, set(missing, "-shared", `keyOrDefault "none" "no"`, "a=b"), 0, `It reaches task "app" of job "missing"`)
	scenario.MustPrint(t, set(missing, `nomadVarExists none`, "value=c"), 0)
	scenario.Eventually(t, scenario.Patience, startedWith("a=b-c", missing))

	scenario.MustPrint(t, set(healthy, queries[3], "valuue=mine"), 0, "is new, and has been added")
	scenario.MustPrint(t, set(healthy, queries[3], "value=mine"), 0)
	scenario.Eventually(t, scenario.Patience, startedWith("mine-rest", healthy))
	scenario.MustPrint(t, operate(t, client, "override", "clear", healthy.AllocID, healthy.Name, queries[3]), 0)
	scenario.Eventually(t, scenario.Patience, startedWith("real-rest", healthy))

	must.NoError(t, c.Vault.Delete(t.Context(), "kv1/app"))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateDenied, denied))
	scenario.Quietly(t, func() {
		scenario.MustPrint(t, set(denied, queries[2], "value=mine"), 0)
		scenario.WithinOf(t, time.Now(), 3*time.Second, "the denied secret is rendered", scenario.Rendered("VALUE=mine-rest", denied))
	})

	// Vault has logged one request and one response for each of the secret's two readers.
	logged, err := os.ReadFile(audit)
	must.NoError(t, err)
	must.Eq(t, 4, bytes.Count(logged, []byte(`"path":"kv2/data/app"`)))

	cut(t, client, c.Links().Refuse)
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateExpired, expired))
	scenario.Quietly(t, func() {
		scenario.MustPrint(t, set(expired, queries[0], "value=mine"), 0)
		scenario.WithinOf(t, time.Now(), 3*time.Second, "the expired variable is rendered", scenario.Rendered("VALUE=mine-rest", expired))
	})
	scenario.Eventually(t, scenario.Patience, startedWith("mine-rest", denied, expired))

	// The denied answer does not outlast the power, but the override does.
	must.NoError(t, client.Reboot(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, denied), startedWith("mine-rest", denied), startedWith("a=b-c", missing))

	// A task that has lost its secret for good starts on an override alone.
	must.NoError(t, client.PowerOff(t.Context()))
	must.NoError(t, c.Vault.Delete(t.Context(), "kv2/metadata/app"))
	c.Links().Flow()
	must.NoError(t, client.Start(t.Context()))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateDenied, healthy))
	scenario.MustPrint(t, set(healthy, queries[3], "value=from", "rest=-nothing"), 0)
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("VALUE=from-nothing", healthy), startedWith("from-nothing", healthy))
}
