//go:build full

package outage

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// TestFullNothingGrowsWithChurn covers consul#9588: allocations that come and
// go must leave no goroutine, descriptor or record behind.
func TestFullNothingGrowsWithChurn(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	const batches, perBatch = 20, 50
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true})
	scenario.PutEverywhere(t, c, "app", "one")
	port, err := c.ReservePort()
	must.NoError(t, err)
	address := fmt.Sprintf("127.0.0.1:%d", port)
	// Nomad leaves a finished task's blocking queries open until they time out.
	const shortQueries = "block_query_wait = \"5s\"\n"
	// The sandbox starts a Nomad process to write each file, which Holdover never sees.
	const noSandbox = "disable_file_sandbox = true\n"
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Args: []string{"-metrics-address=" + address}, Template: shortQueries + noSandbox})

	churn := func(batch int) {
		job := cluster.Job{Name: fmt.Sprintf("churn-%d", batch), Vault: true, Services: []string{"churn"}, Edit: func(job *api.Job) {
			group := job.TaskGroups[0]
			job.Type, job.Update, group.Update, group.Count = new(api.JobTypeBatch), nil, nil, new(perBatch)
			group.RestartPolicy = &api.RestartPolicy{Attempts: new(0), Mode: new(api.RestartPolicyModeFail)}
			group.Tasks[0].RestartPolicy = nil
			// A process for each would take many minutes. These log in, render
			// and register, and then end for want of a command.
			group.Tasks[0].Config = map[string]any{}
		}}
		for _, reader := range scenario.Readers("", "app") {
			job.Templates = append(job.Templates, reader.Templates...)
		}
		_, _, err := c.API().Jobs().Register(client.Spec(job), nil)
		must.NoError(t, err)
		scenario.Eventually(t, 2*scenario.Patience, func() error {
			summary, _, err := c.API().Jobs().Summary(job.Name, nil)
			if err == nil && summary.Summary[cluster.GroupName].Failed != perBatch {
				err = fmt.Errorf("%s is at %+v", job.Name, summary.Summary)
			}
			return err
		})
		_, _, err = c.API().Jobs().Deregister(job.Name, true, nil)
		must.NoError(t, err)
		must.NoError(t, c.Servers[0].Call(ctx, http.MethodPut, "/v1/system/gc", nil, nil))
	}
	metric := func(name string) float64 {
		response, err := http.Get("http://" + address + "/metrics")
		must.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must.NoError(t, err)
		value, err := strconv.ParseFloat(string(regexp.MustCompile(`(?m)^` + name + ` (\S+)`).FindSubmatch(text)[1]), 64)
		must.NoError(t, err)
		return value
	}
	size := func() int64 {
		info, err := os.Stat(filepath.Join(client.DataDir(), "holdover", "cache.db"))
		must.NoError(t, err)
		return info.Size()
	}

	goroutines, descriptors := metric("go_goroutines"), metric("process_open_fds")
	// The first batches size the file.
	churn(0)
	churn(1)
	bytes := size()
	for batch := 2; batch < 2+batches; batch++ {
		churn(batch)
	}
	// One leak in fifty allocations would show.
	scenario.Eventually(t, 2*scenario.Patience, func() error {
		g, d, entries := metric("go_goroutines"), metric("process_open_fds"), metric("holdover_cache_entries")
		if g > goroutines+15 || d > descriptors+15 || entries != 0 {
			return fmt.Errorf("%v goroutines from %v, %v descriptors from %v, %v entries", g, goroutines, d, descriptors, entries)
		}
		t.Logf("%v goroutines from %v, %v descriptors from %v, %d bytes from %d", g, goroutines, d, descriptors, size(), bytes)
		return nil
	})
	must.LessEq(t, 2*bytes+1<<20, size())
}
