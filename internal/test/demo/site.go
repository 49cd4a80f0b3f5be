package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	haproxyDefaults = "global\n  maxconn 50\ndefaults\n  mode http\n  retries 0\n  timeout connect 1s\n  timeout client 5s\n  timeout server 5s\n"
	tillConfig      = `frontend till
  bind {{ env "NOMAD_ADDR_http" }}
  http-request return status 200 content-type text/plain string {{ env "NOMAD_JOB_ID" }}
`
	// It has no health check, so only its list can spare a request.
	proxyConfig = `listen shop
  bind 127.0.0.1:%d
{{- range nomadService "till" }}
  server {{ .JobID }} {{ .Address }}:{{ .Port }}
{{- end }}
`
	requests = 10
)

// siteDemo is three nodes: one with two proxies, and two with a till each.
type siteDemo struct {
	*screen
	cluster         *cluster.Cluster
	haproxy         string
	nodes           []*cluster.Client
	till            *cluster.Task // the one that dies
	frozen, follows int           // the proxies' ports
}

func runSite(ctx context.Context, out *screen) (err error) {
	d := &siteDemo{screen: out}
	if d.haproxy, err = exec.LookPath("haproxy"); err != nil {
		return fmt.Errorf("%w; install haproxy 2.2 or later, and have it on PATH", err)
	}
	d.title("Holdover: a shop that has lost its WAN")
	d.say("Three Nomad clients share a site, on loopback. Two run a till each. The third runs haproxy twice, fed by " +
		"nomadService: one follows the site, and one keeps the servers' last answer, as on stock Nomad.")
	defer func() {
		if d.cluster != nil {
			err = errors.Join(err, d.during("Removing the cluster's processes and files", d.cluster.Close))
		}
	}()
	if err := d.during("Starting a server, three clients and their jobs", func() error { return d.start(ctx) }); err != nil {
		return err
	}
	if err := d.expect(ctx, "5 till-1, 5 till-2", "5 till-1, 5 till-2"); err != nil {
		return err
	}

	d.title("The WAN is cut, and then till-2 dies")
	d.cluster.Links().Refuse()
	if err := d.nodes[2].API.Allocations().Signal(&api.Allocation{ID: d.till.AllocID}, nil, "", "SIGKILL"); err != nil {
		return err
	}
	if err := d.expect(ctx, "5 errors, 5 till-1", "10 till-1"); err != nil {
		return err
	}
	status, err := d.nodes[0].Holdover(ctx, "status")
	d.command("holdover status", status.Stdout)
	return err
}

func (d *siteDemo) start(ctx context.Context) error {
	binary, err := cluster.BuildHoldover(ctx)
	if err != nil {
		return err
	}
	if d.cluster, err = cluster.Start(ctx, cluster.Options{}); err != nil {
		return err
	}
	var port int
	for _, into := range []*int{&port, &d.frozen, &d.follows} {
		if *into, err = d.cluster.ReservePort(); err != nil {
			return err
		}
	}
	key := filepath.Join(d.cluster.Dir, "site.key")
	if err := os.WriteFile(key, []byte(rand.Text()+rand.Text()), 0o600); err != nil {
		return err
	}
	for i := range 3 {
		node, err := d.cluster.StartClient(ctx, cluster.ClientOptions{Holdover: binary, Template: fmt.Sprintf(
			"stale_consul = false\nstale_site = \"shop\"\nstale_site_key_file = %q\nstale_site_address = \"127.0.1.%d:%d\"\nstale_site_join = \"127.0.1.1:%[3]d\"", key, i+1, port)})
		if err != nil {
			return err
		}
		if d.nodes = append(d.nodes, node); i > 0 {
			till := d.job(fmt.Sprint("till-", i), tillConfig)
			till.TaskServices = []string{"till"}
			if d.till, err = node.Submit(ctx, till); err != nil {
				return err
			}
		}
	}
	// Nomad misses a change that comes while a task starts.
	for ctx.Err() == nil {
		if tills, _, _ := d.cluster.API().Services().Get("till", nil); len(tills) == 2 {
			break
		}
		wait.For(ctx, 200*time.Millisecond)
	}
	frozen := d.job("frozen", fmt.Sprintf(proxyConfig, d.frozen))
	frozen.Meta = map[string]string{structs.MetaStaleSite: "false"}
	_, first := d.nodes[0].Submit(ctx, frozen)
	_, second := d.nodes[0].Submit(ctx, d.job("follows", fmt.Sprintf(proxyConfig, d.follows)))
	return errors.Join(first, second)
}

func (d *siteDemo) job(name, config string) cluster.Job {
	return cluster.Job{Name: name, Templates: []cluster.Template{{Text: haproxyDefaults + config}}, Edit: func(job *api.Job) {
		group := job.TaskGroups[0]
		group.RestartPolicy.Attempts = new(0)
		group.Tasks[0].Config = map[string]any{"command": d.haproxy, "args": []string{"-db", "-f", "${NOMAD_TASK_DIR}/0.txt"}}
	}}
}

// expect shows who answers behind each proxy, once that is as it should be.
func (d *siteDemo) expect(ctx context.Context, frozen, follows string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var got [2]string
	err := d.during(fmt.Sprintf("Sending %d requests through each proxy", requests), func() error {
		for {
			if got = [2]string{ask(ctx, d.frozen), ask(ctx, d.follows)}; got == [2]string{frozen, follows} {
				return nil
			}
			if !wait.For(ctx, 200*time.Millisecond) {
				return fmt.Errorf("the proxies answer %q: %w", got, ctx.Err())
			}
		}
	})
	d.table([][3]cell{{{}, {bold, "Frozen"}, {bold, "Follows the site"}}, {{bold, "Answers"}, {"", got[0]}, {green, got[1]}}})
	return err
}

func ask(ctx context.Context, port int) string {
	client, counts := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}, map[string]int{}
	for range requests {
		who := "errors"
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("http://127.0.0.1:", port), nil) // a valid URL
		if response, err := client.Do(request); err == nil {
			if body, err := io.ReadAll(response.Body); err == nil && response.StatusCode == http.StatusOK {
				who = string(body)
			}
			_ = response.Body.Close()
		}
		counts[who]++
	}
	var parts []string
	for _, who := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[who], " ", who))
	}
	return strings.Join(parts, ", ")
}
