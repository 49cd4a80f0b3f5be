package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const rounds = 4000

// latency sends a running task's own queries, so that they take the whole path
// through the gate and the cache. Every path crosses the same cuttable link.
func (b *bench) latency(ctx context.Context) error {
	c, value := b.cluster, map[string]string{"value": strings.Repeat("x", 64)}
	if err := errors.Join(c.PutVariable(ctx, "timed", value), c.Vault.PutKV2(ctx, "timed", value)); err != nil {
		return err
	}
	// Only what a task's templates could ask is cached.
	reads := []cluster.Template{{ChangeMode: "noop", Text: `{{ with nomadVar "timed" }}{{ end }}{{ with secret "kv2/timed" }}{{ end }}.`}}
	task, err := b.node.Run(ctx, cluster.Job{Name: "timed", Vault: true, Templates: reads, Edit: func(job *api.Job) {
		job.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{Env: true}
	}})
	if err != nil {
		return err
	}
	defer func() { _ = c.StopJob(ctx, "timed") }()
	status, err := b.status(ctx)
	if err != nil {
		return err
	}
	relay := map[structs.Kind]string{}
	for _, u := range status.Upstreams {
		relay[u.Kind] = u.Listen
	}
	link := c.Servers[0].Link.Addr()
	forwarder, err := b.startForwarder(ctx, link)
	if err != nil {
		return err
	}
	defer forwarder.stop()

	vault := func(address string) func() error { return vaultRead(address, task.Env("VAULT_TOKEN"), "timed") }
	query := rpcwire.Map{
		"Region": rpcwire.Text("global"), "Namespace": rpcwire.Text("default"), "Path": rpcwire.Text("timed"),
		"AuthToken": rpcwire.Text(task.Env("NOMAD_TOKEN")), "AllowStale": rpcwire.Bool(true),
	}.Value()
	nomad := func(address string) func() error { return variableRead(ctx, address, query) }
	p50, err := medians(vault(c.Vault.LinkURL()), vault(b.proxy.address), vault(relay[structs.KindVault]))
	if err != nil {
		return err
	}
	b.report("Added to a Vault read, against vault proxy", (p50[2]-p50[0])/(p50[1]-p50[0]), noTarget, "x",
		"direct %.0f µs, vault proxy +%.0f, Holdover +%.0f", p50[0], p50[1]-p50[0], p50[2]-p50[0])
	if p50, err = medians(nomad(link), nomad(forwarder.address), nomad(relay[structs.KindNomad])); err != nil {
		return err
	}
	b.report("Added to a Nomad RPC, against a forwarder", (p50[2]-p50[0])/(p50[1]-p50[0]), noTarget, "x",
		"direct %.0f µs, forwarder +%.0f, Holdover +%.0f", p50[0], p50[1]-p50[0], p50[2]-p50[0])

	// Here the healthy upstream is reached around the link, at its fastest.
	c.Links().Refuse()
	if err := b.awaitUpstreams(ctx, structs.UpstreamDown); err != nil {
		return err
	}
	// A read that follows no preflight is a poll, which would wait for Vault's return.
	if err := vaultGet(relay[structs.KindVault], task.Env("VAULT_TOKEN"), "sys/internal/ui/mounts/kv2/timed")(); err != nil {
		return err
	}
	if p50, err = medians(vault(c.Vault.URL), vault(relay[structs.KindVault]), nomad(c.Servers[0].RPCAddr), nomad(relay[structs.KindNomad])); err != nil {
		return err
	}
	b.report("A cached secret, against healthy Vault", p50[1]/p50[0], 1, "x", "Vault %.0f µs, cache %.0f", p50[0], p50[1])
	b.report("A cached variable, against a healthy server", p50[3]/p50[2], 1, "x", "server %.0f µs, cache %.0f", p50[2], p50[3])
	c.Links().Flow()
	return b.awaitUpstreams(ctx, structs.UpstreamUp)
}

// medians times the calls one at a time, in a new order each round, and returns
// microseconds.
func medians(calls ...func() error) ([]float64, error) {
	took, random := make([][]time.Duration, len(calls)), rand.New(rand.NewPCG(1, 1))
	for range rounds {
		for _, i := range random.Perm(len(calls)) {
			start := time.Now()
			if err := calls[i](); err != nil {
				return nil, err
			}
			took[i] = append(took[i], time.Since(start))
		}
	}
	var p50 []float64
	for _, times := range took {
		slices.Sort(times)
		p50 = append(p50, float64(times[rounds/2])/float64(time.Microsecond))
	}
	return p50, nil
}

func vaultRead(address, token, secret string) func() error {
	return vaultGet(address, token, "kv2/data/"+secret)
}

func vaultGet(address, token, path string) func() error {
	network, address := "tcp", strings.TrimPrefix(address, "http://")
	if path, ok := strings.CutPrefix(address, "unix://"); ok {
		network, address = "unix", path
	}
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial(network, address) },
	}}
	return func() error {
		request, _ := http.NewRequest(http.MethodGet, "http://localhost/v1/"+path, nil)
		request.Header = http.Header{"X-Vault-Token": {token}, "X-Vault-Request": {"true"}}
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if _, err = io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s answered %s", address, response.Status)
		}
		return err
	}
}

// variableRead asks as the client does: over yamux, on a stream that it reuses.
func variableRead(ctx context.Context, address string, query rpcwire.Value) func() error {
	stream, err := openStream(ctx, address)
	if err != nil {
		return func() error { return err }
	}
	reader := bufio.NewReader(stream)
	request := rpcwire.Frame{Method: "Variables.Read", Body: query}
	return func() error {
		if err := request.Write(stream); err != nil {
			return err
		}
		reply, err := rpcwire.ReadFrame(reader)
		if err == nil && reply.Body.Get("Data").Absent() {
			err = fmt.Errorf("%s has no variable: %s", address, reply.Error)
		}
		return err
	}
}

func openStream(ctx context.Context, address string) (net.Conn, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if _, err := conn.Write([]byte{rpcwire.TypeMultiplex}); err != nil {
		return nil, err
	}
	session, err := rpcwire.Multiplex(conn, true)
	if err != nil {
		return nil, err
	}
	stream, err := session.Open()
	if err == nil {
		_, err = stream.Write([]byte{rpcwire.TypeCalls})
	}
	return stream, err
}
