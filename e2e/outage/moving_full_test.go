//go:build full

package outage

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFullQueriesThatGetNewNamesLeaveOnlyTheLiveOnes(t *testing.T) {
	t.Parallel()
	const queries, renames = 80, 27
	c := scenario.StartCluster(t, cluster.Options{})
	scenario.PutVariable(t, c, "generation", "0")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{HCL: "limits { http_max_conns_per_client = 0 }"})
	task := scenario.RunJob(t, client, cluster.Job{Name: "moves", Templates: []cluster.Template{{ChangeMode: "noop", Text: fmt.Sprintf(
		`{{ with $g := nomadVar "generation" }}{{ range loop %d }}{{ $_ := nomadVarExists (print "v/" $g.value "/" .) }}{{ end }}{{ $g.value }}{{ end }}`, queries,
	)}}})
	for i := 1; i <= renames; i++ {
		scenario.PutVariable(t, c, "generation", strconv.Itoa(i))
		scenario.Eventually(t, scenario.Patience, scenario.Rendered(strconv.Itoa(i), task))
	}
	scenario.Eventually(t, scenario.Patience, func() error {
		status, err := scenario.ReadStatus(t, client)
		// The other two are the generation and the token check.
		if err == nil && status.Cache.Entries != queries+2 {
			err = fmt.Errorf("the cache has %d entries, want %d", status.Cache.Entries, queries+2)
		}
		return err
	})
	scenario.CutAndNotice(t, c, client)
	must.NoError(t, client.Restart(t.Context(), syscall.SIGKILL))
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))
}

func TestFullAnAnswerTooLargeToCacheIsFetchedOnceForEachChange(t *testing.T) {
	t.Parallel()
	const keys, size, changes = 10, 400_000, 5
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	for i := range keys {
		must.NoError(t, c.Consul.Put(ctx, fmt.Sprint("big/", i), noise(size)))
	}
	must.NoError(t, c.Consul.Put(ctx, "big/version", "0"))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	task := scenario.RunJob(t, client, cluster.Job{Name: "big", Templates: []cluster.Template{{
		ChangeMode: "noop", Text: `{{ range ls "big" }}{{ if eq .Key "version" }}{{ .Value }}{{ end }}{{ end }}`,
	}}})
	received := func() uint64 { return scenario.UpstreamOfKind(t, client, structs.KindConsul).BytesReceived }
	one := received()
	must.Greater(t, keys*size/2, one)
	for i := 1; i <= changes; i++ {
		must.NoError(t, c.Consul.Put(ctx, "big/version", strconv.Itoa(i)))
		scenario.Eventually(t, scenario.Patience, scenario.Rendered(strconv.Itoa(i), task))
	}
	must.Less(t, one*(changes+1)+one/2, received())

	// It is five times what Nomad's private directory holds.
	scenario.CutAndNotice(t, c, client)
	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	scenario.Crash(t, task)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))
}

// noise is text that compresses badly.
func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

// Nomad drops a change that it renders while the task restarts for the last one.
func TestFullTheSecondOfTwoQuickChangesReachesTheProcess(t *testing.T) {
	t.Parallel()
	c := scenario.StartCluster(t, cluster.Options{})
	scenario.PutVariable(t, c, "app", "start")
	start := func(name string, client *cluster.Client) *cluster.Task {
		return scenario.RunJob(t, client, cluster.Job{Name: name, Templates: []cluster.Template{{Env: true, Text: `VALUE={{ with nomadVar "app" }}{{ .value }}{{ end }}`}}})
	}
	task := start("ours", scenario.StartHoldover(t, c, cluster.ClientOptions{}))
	control, lost := start("tuned", scenario.StartClient(t, c, cluster.ClientOptions{Retries: cluster.EndlessRetries})), 0
	for gap := 10 * time.Millisecond; gap <= 150*time.Millisecond; gap += 10 * time.Millisecond {
		scenario.PutVariable(t, c, "app", "first-"+gap.String())
		time.Sleep(gap)
		want := "second-" + gap.String()
		scenario.PutVariable(t, c, "app", want)
		scenario.Eventually(t, scenario.Patience, func() error {
			if got := task.Env("VALUE"); got != want || !task.Alive() {
				return fmt.Errorf("the process has %q, want %q", got, want)
			}
			return nil
		}, scenario.ServersSeeLatestStart(t, task, control))
		if control.Env("VALUE") != want {
			lost++
		}
	}
	t.Logf("stock Nomad lost %d of 15", lost)
}
