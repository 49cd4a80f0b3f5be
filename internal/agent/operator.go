package agent

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/api/metrics"
	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/internal/version"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// serveOperators opens the socket for commands, and the metrics address if any.
func (n *node) serveOperators(metricsAddress string) error {
	listener, err := api.Listen(n.disk.runDir)
	if err != nil {
		return err
	}
	n.run(serve(listener, api.HandlerWithControls(n, n.controls)))
	if metricsAddress == "" {
		return nil
	}
	if listener, err = net.Listen("tcp", metricsAddress); err != nil {
		return fmt.Errorf("cannot use -metrics-address: %w; give a free host:port", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", metrics.Handler(n.Status))
	n.run(serve(listener, mux))
	return nil
}

// Look implements api.Node.
func (n *node) Look(ctx context.Context) {
	var looks sync.WaitGroup
	for _, u := range n.upstreams {
		looks.Go(func() { u.Look(ctx) })
	}
	looks.Wait()
}

// Status implements api.Node.
func (n *node) Status() structs.Status {
	out := structs.Status{Version: version.String(), Tasks: []structs.Task{}, Warnings: []structs.Warning{}}
	warn := func(warnings ...structs.Warning) { out.Warnings = append(out.Warnings, warnings...) }

	entries, bytes := n.cache.Size()
	out.Cache = structs.Cache{Entries: entries, Bytes: int64(bytes), KeySource: n.disk.keySource, HeldRequests: n.gate.Held()}
	problem := n.disk.problem
	for _, file := range n.disk.files() {
		health := file.Health()
		problem = cmp.Or(problem, health.Problem)
		out.Cache.WriteFailures += health.Failures
		if health.Lost != "" {
			warn(status.DataLost.With(health.Lost))
		}
	}
	if out.Cache.Durable = problem == ""; problem != "" {
		warn(status.NotDurable.With(problem))
	}
	if n.disk.locked.Waits() {
		warn(status.DataLost.With(tpmAway))
	}
	if n.rpc.Escaped() {
		warn(status.Escaped.With())
	}
	warn(n.reader.NodeWarnings()...)
	warn(status.UntestedNomad(n.nomadVersion())...)
	site, unreached, deaf := n.site.Status()
	if out.Site = site; deaf != "" {
		warn(status.SiteDeaf.With(deaf))
	}
	for _, address := range unreached {
		warn(status.SiteUnreached.With(address))
	}

	allocs := n.tasks.Allocs()
	tasks := n.reader.Read(allocs, false)
	n.reader.WarnOfGaps(tasks)
	for _, t := range tasks {
		out.Tasks = append(out.Tasks, t.Task)
		warn(t.Warnings...)
	}
	warn(status.LostAtReconnect(allocs...)...)
	out.Controls = n.controls.InForce()
	warn(controlWarnings(out.Controls, "")...)
	for _, u := range n.upstreams {
		if !u.Absent() || slices.ContainsFunc(tasks, func(t status.Task) bool { return slices.Contains(t.Causes, u.ID) }) {
			out.Upstreams = append(out.Upstreams, n.describe(u))
		}
	}
	return out
}

func (n *node) describe(u *relayed) structs.Upstream {
	view := u.View()
	out := structs.Upstream{
		Kind: u.Kind, Name: u.Name, State: view.State, Since: n.clock.Wall(view.Since),
		Listen: u.listen, Address: u.address(), Cause: view.Cause, StaleAnswers: n.gate.Served(u.ID),
	}
	out.BytesSent, out.BytesReceived = u.Bytes()
	out.RoundTripSeconds = view.RoundTrip.Seconds()
	for _, outage := range n.reader.Failing(u.Monitor) {
		if out.FailingQueries++; outage.Denied {
			out.DeniedQueries++
		}
	}
	if view.Drilling() {
		out.DrillUntil = n.clock.Wall(view.DrillUntil)
	}
	return out
}

// Allocations implements api.Node.
func (n *node) Allocations(prefix string) []structs.Allocation {
	allocs := slices.DeleteFunc(n.tasks.Allocs(), func(a *allocrunner.Alloc) bool { return !strings.HasPrefix(a.ID, prefix) })
	tasks := n.reader.Read(allocs, true)
	n.reader.WarnOfGaps(tasks)
	found, controls := []structs.Allocation{}, n.controls.InForce()
	for _, a := range allocs {
		out := structs.Allocation{ID: a.ID, Namespace: a.Namespace, JobID: a.JobID, Group: a.Group, Warnings: []structs.Warning{}}
		for _, t := range tasks[:len(a.Tasks)] {
			out.Tasks = append(out.Tasks, t.Task)
			out.Warnings = append(out.Warnings, t.Warnings...)
		}
		out.Warnings = append(out.Warnings, status.LostAtReconnect(a)...)
		out.Warnings = append(out.Warnings, controlWarnings(controls, a.ID)...)
		found, tasks = append(found, out), tasks[len(a.Tasks):]
	}
	return found
}

// History implements api.Node.
func (n *node) History() []structs.Outage { return n.journal.History() }

// Purge implements api.Node.
func (n *node) Purge(allocID string) (dropped int, durable bool) {
	n.disk.locked.Drop()
	dropped = n.counting(func() { n.tasks.Forget(allocID, allocrunner.Purged) })
	n.adopter.Wake()
	n.log.Warn("an operator purged the cache", "alloc_id", cmp.Or(allocID, "all"), "answers", dropped)
	return dropped, n.disk.cache.Erase() && n.disk.locked.Gone()
}

// Revive implements api.Node.
func (n *node) Revive(allocID string) error { return n.watch.Reviver.Revive(allocID) }

// Issue implements api.Node.
func (n *node) Issue(ttl time.Duration) api.Token {
	secret, token := n.issuer.Issue(ttl)
	n.journal.Issued(token)
	n.log.Warn("an operator was given a local token", "accessor_id", token.AccessorID, "ttl", ttl)
	return api.Token{LocalToken: token, SecretID: secret}
}

// Tokens implements api.Node.
func (n *node) Tokens() []structs.LocalToken { return n.journal.Tokens() }

// Drill implements api.Node.
func (n *node) Drill(kind structs.Kind, name string, d time.Duration) error {
	found := false
	for _, u := range n.upstreams {
		if (kind == "" || kind == u.Kind) && (name == "" || name == u.Name) && !u.Absent() {
			u.Drill(d)
			found = true
		}
	}
	if !found {
		return fmt.Errorf("this node relays no upstream %q; `holdover status` lists those that it does", strings.TrimSuffix(string(kind)+":"+name, ":"))
	}
	return nil
}
