package metrics

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// outage is a status in which every metric has a sample.
func outage() structs.Status {
	return structs.Status{
		Version: "1.2.3",
		Upstreams: []structs.Upstream{
			{Kind: structs.KindNomad, Name: "default", State: structs.UpstreamUp, BytesSent: 1200, BytesReceived: 3400, RoundTripSeconds: 0.7},
			{Kind: structs.KindVault, Name: "pki", State: structs.UpstreamDown, StaleAnswers: 7, DrillUntil: time.Now()},
		},
		Tasks: []structs.Task{
			{AllocID: "ab11", CredentialCause: structs.CauseLease, State: structs.StateStale, AgeSeconds: 93, RemainingSeconds: new(int64(500)), CredentialSeconds: new(int64(0))},
			{State: structs.StateStale, AgeSeconds: 20, RemainingSeconds: new(int64(40))},
			{State: structs.StateExpired, AgeSeconds: 90, RemainingSeconds: new(int64(0))},
			{State: structs.StateFresh, CredentialSeconds: new(int64(75))},
			{State: structs.StateDenied},
		},
		Site:     &structs.Site{Peers: []structs.Peer{{State: structs.PeerGone}}},
		Cache:    structs.Cache{Entries: 4, Bytes: 2048, WriteFailures: 3, HeldRequests: 2},
		Controls: []structs.Control{{Kind: structs.ControlFreeze, ChangesWaiting: 3}},
		Warnings: []structs.Warning{{Code: "a"}, {Code: "a"}, {Code: "b\xff"}},
	}
}

func scrape(t *testing.T, handler http.Handler) string {
	t.Helper()
	response := httptest.NewRecorder()
	handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	must.Eq(t, http.StatusOK, response.Code)
	return response.Body.String()
}

func TestSamplesFollowTheStatus(t *testing.T) {
	lines := strings.Split(scrape(t, Handler(outage)), "\n")
	for _, want := range []string{
		`holdover_build_info{version="1.2.3"} 1`,
		`holdover_upstream_state{kind="vault",name="pki",state="down"} 1`,
		`holdover_upstream_state{kind="vault",name="pki",state="up"} 0`,
		`holdover_upstream_drill{kind="vault",name="pki"} 1`,
		`holdover_upstream_drill{kind="nomad",name="default"} 0`,
		`holdover_stale_answers_total{kind="vault",name="pki"} 7`,
		`holdover_upstream_sent_bytes_total{kind="nomad",name="default"} 1200`,
		`holdover_upstream_received_bytes_total{kind="nomad",name="default"} 3400`,
		`holdover_upstream_round_trip_seconds{kind="nomad",name="default"} 0.7`,
		`holdover_tasks{state="stale"} 2`,
		`holdover_tasks{state="blocked"} 0`,
		`holdover_tasks{state="denied"} 1`,
		`holdover_oldest_answer_age_seconds 93`,
		`holdover_least_time_left_seconds 40`,
		`holdover_least_credential_seconds 0`,
		`holdover_expired_credentials{alloc_id="ab11",cause="lease"} 1`,
		`holdover_held_requests 2`,
		`holdover_controls{kind="frozen"} 1`,
		`holdover_controls{kind="stopped"} 0`,
		`holdover_freeze_waiting_changes 3`,
		`holdover_cache_entries 4`,
		`holdover_cache_bytes 2048`,
		`holdover_cache_durable 0`,
		`holdover_cache_write_failures_total 3`,
		`holdover_warnings{code="a"} 2`,
	} {
		must.SliceContains(t, lines, want)
	}
}

func TestStatusIsReadOnceForEachScrape(t *testing.T) {
	reads := 0
	handler := Handler(func() structs.Status { reads++; return structs.Status{} })
	must.Zero(t, reads)
	scrape(t, handler)
	scrape(t, handler)
	must.Eq(t, 2, reads)
}

func TestAFreshNodeHasNoTimeLeftToAlertOn(t *testing.T) {
	fresh := func() structs.Status { return structs.Status{Tasks: []structs.Task{{State: structs.StateFresh}}} }
	must.StrNotContains(t, scrape(t, Handler(fresh)), "holdover_least_time_left_seconds")
}

func TestAnUnmeasuredRoundTripIsAbsent(t *testing.T) {
	must.StrNotContains(t, scrape(t, Handler(outage)), `holdover_upstream_round_trip_seconds{kind="vault"`)
}

func TestNamesFollowPrometheusConventions(t *testing.T) {
	problems, err := promlint.New(strings.NewReader(scrape(t, Handler(outage)))).Lint()
	must.NoError(t, err)
	must.SliceEmpty(t, problems)
}

func TestTheManualListsExactlyTheMetricsServed(t *testing.T) {
	served := matches(`(?m)^# TYPE (holdover_\w+) (\w+)$`, scrape(t, Handler(outage)))
	listed := matches("(?m)^\\| `(holdover_\\w+)` \\| (\\w+) \\|", read(t, "website/metrics.md"))
	must.Eq(t, served, listed)
}

func TestTheAlertsAndTheDashboardNameOnlyWhatIsServed(t *testing.T) {
	text := scrape(t, Handler(outage))
	for _, file := range []string{"packaging/alerts.yml", "packaging/dashboard.json"} {
		queries := strings.ReplaceAll(read(t, file), `\"`, `"`)
		used := matches(`(holdover_\w+)`, queries)
		must.SliceNotEmpty(t, used)
		must.SliceContainsSubset(t, matches(`(?m)^# TYPE (\w+)`, text), used, must.Sprint(file))

		// A misspelt state would match nothing, and so never alert.
		const state = `(holdover_\w+)\{[^}]*state!?="(\w+)"`
		must.SliceContainsSubset(t, matches(state, text), matches(state, queries), must.Sprint(file))
	}
}

func TestTheManualListsExactlyTheAlerts(t *testing.T) {
	must.Eq(t,
		matches(`alert: (\w+)`, read(t, "packaging/alerts.yml")),
		matches("(?m)^\\| `(Holdover\\w+)` \\|", read(t, "website/metrics.md")))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../../../" + path)
	must.NoError(t, err)
	return string(text)
}

// matches returns the distinct captures of each match, sorted.
func matches(pattern, text string) []string {
	var found []string
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, strings.Join(match[1:], " "))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestFailuresAndPeersAreCounted(t *testing.T) {
	text := scrape(t, Handler(func() structs.Status {
		status := outage()
		status.Tasks[3].Failed = true
		return status
	}))
	must.StrContains(t, text, "holdover_failed_tasks 1\n")
	must.StrContains(t, text, `holdover_site_peers{state="gone"} 1`)
}
