//go:build full

package operate

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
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

func TestFullFleetStatus(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, ACLs: true, ServerHCL: `server { heartbeat_grace = "6s" min_heartbeat_ttl = "2s" }`})
	scenario.PutVaultValue(t, c, "one")
	stale := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: scenario.QuickProbes})
	away := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: `stale_limit = "0"`})
	short := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: `stale_limit = "9h"`})
	stock := scenario.StartClient(t, c, cluster.ClientOptions{})
	reader := fleetOperator{t, c, readOnlyToken(t, c, "*")}

	// As text, 9 h (32400) would be more than 30 h (108000), and 0 less.
	spec := stock.Spec(cluster.Job{Name: "protected", NoDisconnect: true})
	spec.Type, spec.TaskGroups[0].ReschedulePolicy = new(api.JobTypeSystem), nil
	spec.Constraints = []*api.Constraint{
		api.NewConstraint("${meta.holdover_version}", "is_set", ""),
		api.NewConstraint("${meta.holdover_stale_limit_seconds}", ">=", "108000"),
	}
	_, _, err := c.API().Jobs().Register(spec, nil)
	must.NoError(t, err)
	scenario.Eventually(t, scenario.Patience, runsOnlyOn(c, "protected", stale.Name, away.Name))

	// That job has no lost_after, which shows while every link is up.
	scenario.MustPrint(t, reader.run(), 0, `^WARNING \(no-lost-after\): Group "group" of job "protected"`, `On c1, c2$`)
	_, _, err = c.API().Jobs().Deregister("protected", false, nil)
	must.NoError(t, err)
	scenario.Eventually(t, scenario.Patience, func() error {
		if fleet, _ := reader.read("-filter", "Warnings is not empty"); len(fleet.Nodes) > 0 {
			return fmt.Errorf("a stopped job is warned of: %v", fleet.Nodes)
		}
		return nil
	})

	secretJob := func(name string) cluster.Job { return scenario.Readers(name, "app")[2] }
	task := scenario.RunJob(t, stale, secretJob("shop"))
	scenario.RunJob(t, away, cluster.Job{Name: "till"})
	scenario.Eventually(t, scenario.Patience, reader.sees(0, "c4 unprotected", "c1 fresh", "c2 fresh", "c3 fresh"))

	// Going stale and fresh again shows, and troubles no scheduler.
	evals, before, cut := evaluationIDs(t, c), classOf(t, c, stale), time.Now()
	c.Vault.Link.Refuse()
	scenario.Eventually(t, scenario.Patience, reader.sees(2, "c1 stale", "c4 unprotected", "c2 fresh", "c3 fresh"))
	node := reader.node(stale)
	must.StrContains(t, node.Cause, "Vault unreachable since")
	must.Eq(t, []string{stale.NodeID(), task.AllocID, "stale_limit"}, []string{node.ID, node.AllocID, string(node.RunsOut)})
	must.Less(t, 5*time.Second, node.Since.Sub(cut).Abs())
	must.Less(t, 2*time.Second, (node.RunsOutAt.Sub(node.Since) - 72*time.Hour).Abs())

	// Nomad keeps ten events of a task.
	for range 11 {
		must.NoError(t, stale.API.Allocations().Signal(&api.Allocation{ID: task.AllocID}, nil, task.Name, "SIGUSR1"))
	}
	scenario.Eventually(t, scenario.Patience, func() error {
		if scenario.ServersHaveEvent(t, "Started", task)() == nil {
			return fmt.Errorf("the servers still have the first events of %s", task)
		}
		return nil
	})
	must.Eq(t, node, reader.node(stale))

	c.Vault.Link.Flow()
	scenario.Eventually(t, scenario.Patience, reader.sees(0, "c4 unprotected", "c1 fresh", "c2 fresh", "c3 fresh"))
	must.True(t, reader.node(stale).Since.After(cut))
	must.Eq(t, evals, evaluationIDs(t, c))
	must.Eq(t, before, classOf(t, c, stale))

	c.Vault.Link.Refuse()
	must.NoError(t, away.Stop(t.Context(), syscall.SIGKILL))
	scenario.Eventually(t, scenario.Patience, scenario.VaultIs(t, stale, structs.UpstreamDown))
	pending := scenario.SubmitJob(t, short, secretJob("new"))
	scenario.Eventually(t, scenario.Patience, reader.sees(2, "c2 disconnected", "c3 blocked", "c1 stale", "c4 unprotected"))
	must.Eq(t, pending.AllocID, reader.node(short).AllocID)
	node = reader.node(away)
	must.Eq(t, structs.LimitLostAfter, node.RunsOut)
	must.Eq(t, time.Hour, node.RunsOutAt.Sub(node.Since))
	must.SliceEmpty(t, node.Warnings)

	table := reader.run()
	t.Log(table)
	must.RegexMatch(t, regexp.MustCompile(`(?m)^`+away.NodeID()[:8]+` +c2 +disconnected +\S+Z +lost_after in 59m\S* +Missed`), table.Stdout)
	must.Eq(t, "", table.Stderr)
	must.Eq(t, cluster.Output{Stdout: "c4\n"}, reader.run("-filter", `State == "unprotected"`, "-t", "{{ range .Nodes }}{{ .Name }}{{ end }}"))

	// A token that cannot see the stale task says so, and one that sees nothing gets no verdict.
	partial := fleetOperator{t, c, readOnlyToken(t, c, "other")}
	must.Eq(t, structs.NodeFresh, partial.node(stale).State)
	must.StrContains(t, partial.run().Stderr, "only some namespaces")
	anonymous := fleetOperator{t, c, ""}.run()
	must.Eq(t, 1, anonymous.ExitCode)
	must.StrContains(t, anonymous.Stderr, "Set NOMAD_TOKEN")
}

// Only Nomad 1.9 has max_client_disconnect, so the other version gets lost_after.
func TestFullFleetJudgesNodesThatStayAway(t *testing.T) {
	scenario.OnBothNomads(t, func(t *testing.T, nomad string) {
		c := scenario.StartCluster(t, cluster.Options{Nomad: nomad, ServerHCL: `server { heartbeat_grace = "3s" min_heartbeat_ttl = "2s" }`})
		kept, fragile := scenario.StartHoldover(t, c, cluster.ClientOptions{}), scenario.StartHoldover(t, c, cluster.ClientOptions{})
		oldKey := func(job *api.Job) { job.TaskGroups[0].MaxClientDisconnect = new(time.Hour) } //nolint:staticcheck // the point
		scenario.PutVariable(t, c, "app", "one")
		keptJob, fragileJob := scenario.VariableReader("kept", "app"), cluster.Job{Name: "fragile", NoDisconnect: true}
		if nomad == programs.Nomad19 {
			keptJob.NoDisconnect, keptJob.Edit = true, oldKey
		} else {
			fragileJob.Edit = oldKey
		}
		keptTask, fragileTask := scenario.RunJob(t, kept, keptJob), scenario.RunJob(t, fragile, fragileJob)
		reader := fleetOperator{t: t, c: c}
		scenario.MustPrint(t, reader.run(), 0, "2 fresh", `job "fragile"`, "On c2$")
		must.SliceEmpty(t, readForecast(t, kept, "-outage=30m").Losses)
		must.Eq(t, []string{"fragile lost_after"}, lossNames(readForecast(t, fragile, "-outage=1s")))

		c.Links().Refuse()
		scenario.Eventually(t, scenario.Patience,
			scenario.ServersSayAlloc(t, api.AllocClientStatusUnknown, keptTask), scenario.ServersSayAlloc(t, api.AllocClientStatusLost, fragileTask))
		first, lost := reader.node(kept), reader.node(fragile)
		must.Eq(t, time.Hour, first.RunsOutAt.Sub(first.Since))
		must.SliceEmpty(t, first.Warnings)
		must.Len(t, 1, lost.Warnings)
		must.Eq(t, fragileTask.AllocID, lost.Warnings[0].AllocID)
		scenario.MustPrint(t, reader.run(), 2, `c1 disconnected \S+ lost_after in (59m|1h)`, `c2 disconnected \S+ lost_after passed`)

		scenario.Eventually(t, scenario.Patience, func() error {
			node, _, err := c.API().Nodes().Info(kept.NodeID(), nil)
			if err == nil && node.Events[len(node.Events)-1].Timestamp.Sub(first.Since) < 3*time.Second {
				return errors.New("the servers have not repeated their event")
			}
			return err
		})
		// Only the endurance moves, since it counts down from now.
		later := reader.node(kept)
		must.Less(t, first.Endurance.Seconds, later.Endurance.Seconds)
		must.InDelta(t, time.Until(later.RunsOutAt).Seconds(), float64(later.Endurance.Seconds), 5)
		later.Endurance.Seconds = first.Endurance.Seconds
		must.Eq(t, []structs.Node{first, lost}, []structs.Node{later, reader.node(fragile)})
	})
}

// A fleetOperator runs `holdover fleet status` away from any node.
type fleetOperator struct {
	t     *testing.T
	c     *cluster.Cluster
	token string
}

func (o fleetOperator) run(args ...string) cluster.Output {
	o.t.Helper()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(o.t.Context(), scenario.HoldoverBinary(o.t), append([]string{"fleet", "status"}, args...)...)
	cmd.Env = []string{"NOMAD_ADDR=" + o.c.Servers[0].URL, "NOMAD_TOKEN=" + o.token}
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	must.NotNil(o.t, cmd.ProcessState, must.Sprint(err))
	return cluster.Output{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
}

func (o fleetOperator) read(args ...string) (fleet structs.Fleet, exitCode int) {
	o.t.Helper()
	out := o.run(append(args, "-json")...)
	must.NoError(o.t, json.Unmarshal([]byte(out.Stdout), &fleet), must.Sprint(out))
	return fleet, out.ExitCode
}

func (o fleetOperator) node(client *cluster.Client) structs.Node {
	o.t.Helper()
	fleet, _ := o.read("-filter", fmt.Sprintf("Name == %q", client.Name))
	must.Len(o.t, 1, fleet.Nodes)
	return fleet.Nodes[0]
}

// sees holds if the command exits so, and lists each "<name> <state>" in order.
func (o fleetOperator) sees(exitCode int, want ...string) scenario.Condition {
	return func() error {
		fleet, code := o.read()
		var got []string
		for _, node := range fleet.Nodes {
			got = append(got, node.Name+" "+string(node.State))
		}
		if code != exitCode || !slices.Equal(got, want) {
			time.Sleep(400 * time.Millisecond) // each try is a process
			return fmt.Errorf("fleet status exits %d with %q, want %d with %q", code, got, exitCode, want)
		}
		return nil
	}
}

// readOnlyToken has the rights that the manual names, and no more.
func readOnlyToken(t *testing.T, c *cluster.Cluster, namespace string) string {
	t.Helper()
	name := "fleet-" + strings.Trim(namespace, "*")
	rules := fmt.Sprintf("node { policy = \"read\" }\nnamespace %q { capabilities = [\"read-job\"] }", namespace)
	_, err := c.API().ACLPolicies().Upsert(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	must.NoError(t, err)
	token, _, err := c.API().ACLTokens().Create(&api.ACLToken{Type: "client", Policies: []string{name}}, nil)
	must.NoError(t, err)
	return token.SecretID
}

func runsOnlyOn(c *cluster.Cluster, job string, want ...string) scenario.Condition {
	return func() error {
		allocs, _, err := c.API().Jobs().Allocations(job, true, nil)
		var got []string
		for _, alloc := range allocs {
			if got = append(got, alloc.NodeName); alloc.ClientStatus != api.AllocClientStatusRunning {
				err = fmt.Errorf("%s is %s on %s", job, alloc.ClientStatus, alloc.NodeName)
			}
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			err = fmt.Errorf("%s is on %q, want %q", job, got, want)
		}
		return err
	}
}

func evaluationIDs(t *testing.T, c *cluster.Cluster) (ids []string) {
	t.Helper()
	evals, _, err := c.API().Evaluations().List(nil)
	must.NoError(t, err)
	for _, eval := range evals {
		ids = append(ids, eval.ID+" "+eval.TriggeredBy)
	}
	slices.Sort(ids)
	return ids
}

// A nodeClass is what the scheduler groups nodes by. Nomad's api package lacks the hash.
type nodeClass struct {
	ComputedClass string
	Meta          map[string]string
}

func classOf(t *testing.T, c *cluster.Cluster, client *cluster.Client) (class nodeClass) {
	t.Helper()
	must.NoError(t, c.Servers[0].Call(t.Context(), http.MethodGet, "/v1/node/"+client.NodeID(), nil, &class))
	must.NotEq(t, "", class.ComputedClass)
	return class
}
