// Package metrics shows the node's status to Prometheus.
//
// It keeps no numbers of its own: every scrape reads the status once, so the
// metrics always agree with "holdover status". No label names a job, a task or
// a query, which keeps the series few and secret paths off the network.
package metrics

import (
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Handler serves the metrics, at whatever path it is mounted on.
func Handler(status func() structs.Status) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(status), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("holdover_"+name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("holdover_"+name, help, labels, nil), prometheus.CounterValue}
}

var (
	buildInfo = gauge("build_info", "Always 1; the label is the agent's version.", "version")

	upstreamState  = gauge("upstream_state", "1 for the state that the upstream is in, 0 for the others.", "kind", "name", "state")
	upstreamDrill  = gauge("upstream_drill", "1 while a drill cuts the upstream.", "kind", "name")
	staleAnswers   = counter("stale_answers_total", "Answers served from the cache in the upstream's place.", "kind", "name")
	failingQueries = gauge("upstream_failing_queries", "Queries that the upstream fails although it is up.", "kind", "name")
	sentBytes      = counter("upstream_sent_bytes_total", "Bytes sent to the upstream, with TLS and without TCP/IP headers.", "kind", "name")
	receivedBytes  = counter("upstream_received_bytes_total", "Bytes received from the upstream, with TLS and without TCP/IP headers.", "kind", "name")
	roundTrip      = gauge("upstream_round_trip_seconds", "Round trip to the upstream; absent until it has been measured.", "kind", "name")

	tasks           = gauge("tasks", "Tasks on this node, by state.", "state")
	failedTasks     = gauge("failed_tasks", "Tasks that have failed, of which the servers do not know yet.")
	oldestAge       = gauge("oldest_answer_age_seconds", "Age of the oldest answer that a task runs on; 0 when all are fresh.")
	leastLeft       = gauge("least_time_left_seconds", "Time until the first task reaches its limit; absent when none is heading for one.")
	credentialLeft  = gauge("least_credential_seconds", "Time until the first lease, certificate or token that a task depends on ends unless renewed; 0 until it is replaced, and absent when there is none.")
	deadCredentials = gauge("expired_credentials", "Tasks of an allocation that run on a lease, certificate or token that has ended; absent when there are none.", "alloc_id", "cause")
	heldRequests    = gauge("held_requests", "Requests that wait for an upstream.")

	cacheEntries  = gauge("cache_entries", "Answers in the cache.")
	cacheBytes    = gauge("cache_bytes", "Size of the answers in the cache.")
	cacheDurable  = gauge("cache_durable", "1 while changes to the cache reach the disk.")
	writeFailures = counter("cache_write_failures_total", "Writes to the cache's file that failed.")

	sitePeers = gauge("site_peers", "Other nodes of the site, by state; absent without stale_site.", "state")

	warnings = gauge("warnings", "Warnings that holdover status shows, by code; absent for a code with none.", "code")
)

type collector func() structs.Status

// Describe is silent, which makes the collector unchecked. Describing by
// collecting would read the status before the agent has finished starting.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	status, out := c(), samples(ch)
	out.add(buildInfo, 1, status.Version)
	out.upstreams(status.Upstreams)
	out.tasks(status.Tasks)
	out.site(status.Site)
	out.cache(status.Cache)
	out.controls(status.Controls)
	out.warnings(status.Warnings)
}

type samples chan<- prometheus.Metric

func (s samples) add(m metric, value float64, labels ...string) {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\ufffd") // or the library panics
	}
	s <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

func (s samples) upstreams(upstreams []structs.Upstream) {
	for _, u := range upstreams {
		for _, state := range []structs.UpstreamState{structs.UpstreamUp, structs.UpstreamDown, structs.UpstreamRecovering} {
			s.add(upstreamState, oneIf(u.State == state), string(u.Kind), u.Name, string(state))
		}
		s.add(upstreamDrill, oneIf(!u.DrillUntil.IsZero()), string(u.Kind), u.Name)
		s.add(staleAnswers, float64(u.StaleAnswers), string(u.Kind), u.Name)
		s.add(failingQueries, float64(u.FailingQueries), string(u.Kind), u.Name)
		s.add(sentBytes, float64(u.BytesSent), string(u.Kind), u.Name)
		s.add(receivedBytes, float64(u.BytesReceived), string(u.Kind), u.Name)
		if u.RoundTripSeconds > 0 {
			s.add(roundTrip, u.RoundTripSeconds, string(u.Kind), u.Name)
		}
	}
}

func (s samples) tasks(all []structs.Task) {
	counts := map[structs.State]int{structs.StateFresh: 0, structs.StateStale: 0, structs.StateExpired: 0, structs.StateBlocked: 0, structs.StateDenied: 0}
	var oldest int64
	var failed float64
	var least, credential *int64
	dead := map[[2]string]int{}
	for _, t := range all {
		counts[t.State]++
		failed += oneIf(t.Failed)
		oldest = max(oldest, t.AgeSeconds)
		// An expired task has an alert of its own, and must not hide the next to reach its limit.
		if t.RemainingSeconds != nil && *t.RemainingSeconds > 0 {
			least = sooner(least, t.RemainingSeconds)
		}
		if credential = sooner(credential, t.CredentialSeconds); t.CredentialSeconds != nil && *t.CredentialSeconds == 0 {
			dead[[2]string{t.AllocID, string(t.CredentialCause)}]++
		}
	}
	for labels, n := range dead {
		s.add(deadCredentials, float64(n), labels[:]...)
	}
	for state, n := range counts {
		s.add(tasks, float64(n), string(state))
	}
	s.add(failedTasks, failed)
	s.add(oldestAge, float64(oldest))
	if least != nil {
		s.add(leastLeft, float64(*least))
	}
	if credential != nil {
		s.add(credentialLeft, float64(*credential))
	}
}

func sooner(least, left *int64) *int64 {
	if left != nil && (least == nil || *left < *least) {
		return left
	}
	return least
}

func (s samples) site(site *structs.Site) {
	if site == nil {
		return
	}
	counts := map[structs.PeerState]int{structs.PeerLive: 0, structs.PeerSilent: 0, structs.PeerGone: 0}
	for _, peer := range site.Peers {
		counts[peer.State]++
	}
	for state, n := range counts {
		s.add(sitePeers, float64(n), string(state))
	}
}

func (s samples) cache(cache structs.Cache) {
	s.add(cacheEntries, float64(cache.Entries))
	s.add(cacheBytes, float64(cache.Bytes))
	s.add(cacheDurable, oneIf(cache.Durable))
	s.add(writeFailures, float64(cache.WriteFailures))
	s.add(heldRequests, float64(cache.HeldRequests))
}

func (s samples) warnings(all []structs.Warning) {
	counts := map[string]int{}
	for _, w := range all {
		counts[w.Code]++
	}
	for code, n := range counts {
		s.add(warnings, float64(n), code)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
