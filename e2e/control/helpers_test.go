package control

import (
	"fmt"
	"os/user"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/fleet"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// edgeNode notices a silent link soon, and starts its tasks after a power cut.
var edgeNode = cluster.ClientOptions{Template: scenario.QuickProbes + "\n" + scenario.StaleRebootOn}

const metricsFlag = "-metrics-address="

// startNode starts a node that serves its metrics.
func startNode(t *testing.T, c *cluster.Cluster, options cluster.ClientOptions) *cluster.Client {
	t.Helper()
	port, err := c.ReservePort()
	must.NoError(t, err)
	options.Args = []string{fmt.Sprint(metricsFlag, "127.0.0.1:", port)}
	return scenario.StartHoldover(t, c, options)
}

// cut takes every link away in one manner, and waits until the node knows.
func cut(t *testing.T, client *cluster.Client, manner func()) {
	t.Helper()
	manner()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindNomad))
}

// operate runs a command, and shows it with -v.
func operate(t *testing.T, client *cluster.Client, args ...string) cluster.Output {
	t.Helper()
	out := scenario.Holdover(t, client, args...)
	t.Logf("holdover %s\n%s", strings.Join(args, " "), out)
	return out
}

// localUser is a pattern for whoever runs the test.
func localUser(t *testing.T) string {
	u, err := user.Current()
	must.NoError(t, err)
	return regexp.QuoteMeta(u.Username)
}

// inForce holds if status has exactly these controls, each with its warning, and the metrics count them.
func inForce(t *testing.T, client *cluster.Client, want ...structs.ControlKind) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, client)
		var got []structs.ControlKind
		for _, c := range status.Controls {
			if slices.ContainsFunc(status.Warnings, func(w structs.Warning) bool { return w.Code == string(c.Kind) }) {
				got = append(got, c.Kind)
			}
		}
		if err == nil && (!slices.Equal(got, want) || len(got) != len(status.Controls)) {
			err = fmt.Errorf("status has the controls %+v, want %v", status.Controls, want)
		}
		if err != nil {
			return err
		}
		scraped := scenario.ScrapeMetrics(t, strings.TrimPrefix(client.Options.Args[0], metricsFlag))
		for _, kind := range []structs.ControlKind{structs.ControlOverride, structs.ControlFreeze, structs.ControlStop} {
			count := len(slices.DeleteFunc(slices.Clone(want), func(k structs.ControlKind) bool { return k != kind }))
			if line := fmt.Sprintf("holdover_controls{kind=%q} %d\n", kind, count); !strings.Contains(scraped, line) {
				return fmt.Errorf("the metrics lack %s", line)
			}
		}
		return nil
	}
}

// fleetMarks holds if the servers know the only node to be under exactly these controls.
func fleetMarks(t *testing.T, c *cluster.Cluster, want ...structs.ControlKind) scenario.Condition {
	return func() error {
		got, err := fleet.Read(t.Context(), c.API(), "")
		if err == nil && !slices.Equal(got.Nodes[0].Controls, want) {
			err = fmt.Errorf("the fleet marks the node %v, want %v", got.Nodes[0].Controls, want)
		}
		return err
	}
}

// startedWith holds if each task's process is alive, and was started with this VALUE.
func startedWith(want string, tasks ...*cluster.Task) scenario.Condition {
	return scenario.EachTask(tasks, func(task *cluster.Task) error {
		if got := task.Env("VALUE"); got != want || !task.Alive() {
			return fmt.Errorf("was started with %q and alive=%t, want %q", got, task.Alive(), want)
		}
		return nil
	})
}

// reader is a job whose process gets the text as VALUE.
func reader(name, text string) cluster.Job {
	return cluster.Job{Name: name, Vault: strings.Contains(text, "secret"), Templates: []cluster.Template{{Text: "VALUE=" + text, Env: true}}}
}

// readers read "app" as a variable, a key, and a secret of each KV version.
var readers = []cluster.Job{
	reader("variable", `{{ with nomadVar "app" }}{{ .value }}{{ .rest }}{{ end }}`),
	reader("key", `{{ key "app" }}`),
	reader("kv1", `{{ with secret "kv1/app" }}{{ .Data.value }}{{ .Data.rest }}{{ end }}`),
	reader("kv2", `{{ with secret "kv2/app" }}{{ .Data.data.value }}{{ .Data.data.rest }}{{ end }}`),
}

// put has all readers render the value, followed by "-rest".
func put(t *testing.T, c *cluster.Cluster, value string) {
	t.Helper()
	items := map[string]string{"value": value, "rest": "-rest"}
	must.NoError(t, c.PutVariable(t.Context(), "app", items))
	must.NoError(t, c.Consul.Put(t.Context(), "app", value+"-rest"))
	must.NoError(t, c.Vault.PutKV2(t.Context(), "app", items))
	must.NoError(t, c.Vault.PutKV1(t.Context(), "app", items))
}
