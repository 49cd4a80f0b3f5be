package fleet

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func summaries(fleet structs.Fleet) (lines []string) {
	for _, n := range fleet.Nodes {
		line := fmt.Sprintf("%s: %s since %s", n.Name, n.State, n.Since.Format(time.TimeOnly))
		if n.RunsOut != "" {
			line += fmt.Sprintf(", %s at %s", n.RunsOut, n.RunsOutAt.Format(time.TimeOnly))
		}
		lines = append(lines, line)
	}
	return lines
}

func TestANodeHasTheStateOfItsWorstLiveTask(t *testing.T) {
	s := &standIn{}
	s.addNode("idle", "ready")
	s.addAlloc(s.addNode("recovered", "ready"), event(structs.EventStale, 1), event(structs.EventFresh, 2), event("Restarting", 3))
	s.addAlloc(s.addNode("ended", "ready"), event(structs.EventStale, 1)).TaskStates["app"].State = "dead"
	s.addAlloc(s.addNode("a-later", "ready"), event(structs.EventStale, 9))
	s.addAlloc(s.addNode("expired", "ready"), event(structs.EventStale, 1), event(structs.EventExpired, 5))
	twice := s.addNode("twice", "ready")
	s.addAlloc(twice, event(structs.EventStale, 4))
	s.addAlloc(twice, event(structs.EventStale, 2), event("Restarting", 3))
	s.addAlloc(twice, event(structs.EventFresh, 8))
	mixed := s.addNode("mixed", "ready")
	s.addAlloc(mixed, event(structs.EventStale, 1))
	blocked := s.addAlloc(mixed, event(structs.EventBlocked, 7))
	stock := s.addNode("stock", "ready")
	stock.Meta = nil
	s.addAlloc(stock, event(structs.EventStale, 1))
	bare := event(structs.EventStale, 1)
	bare.Details = nil
	s.addAlloc(s.addNode("no-details", "ready"), bare)

	fleet := s.read(t, "")
	must.Eq(t, []string{
		"mixed: blocked since 12:07:00, stale_limit at 13:01:00",
		"expired: expired since 12:05:00, stale_limit at 12:05:00",
		"twice: stale since 12:02:00, stale_limit at 13:02:00",
		"a-later: stale since 12:09:00, stale_limit at 13:09:00",
		"no-details: stale since 12:01:10",
		"stock: unprotected since 12:00:00",
		"ended: fresh since 12:00:00",
		"idle: fresh since 12:00:00",
		"recovered: fresh since 12:02:00",
	}, summaries(fleet))
	worst := fleet.Nodes[0]
	must.Eq(t, []string{"because Template Blocked", blocked.ID, "app"}, []string{worst.Cause, worst.AllocID, worst.Task})
	must.SliceEmpty(t, fleet.Warnings)
}

func TestWhatRunsOutFirstOnANodeThatIsAway(t *testing.T) {
	for name, c := range map[string]struct {
		status  string
		job     *api.Job
		events  []*api.TaskEvent
		edit    func(*api.Node)
		runsOut string
	}{
		"lost_after":       {job: jobWith(time.Hour, nil), runsOut: ", lost_after at 13:30:00"},
		"the node's limit": {job: jobWith(3*time.Hour, nil), runsOut: ", stale_limit at 14:30:00"},
		"the job's limit":  {job: jobWith(time.Hour, map[string]string{structs.MetaStaleLimit: "5m"}), runsOut: ", stale_limit at 12:35:00"},
		"opted out":        {job: jobWith(3*time.Hour, map[string]string{structs.MetaStaleOK: "false"}), runsOut: ", lost_after at 15:30:00"},
		"stale before":     {job: jobWith(time.Hour, nil), events: []*api.TaskEvent{event(structs.EventStale, 1)}, runsOut: ", stale_limit at 13:01:00"},
		"stock":            {job: jobWith(3*time.Hour, nil), edit: func(n *api.Node) { n.Meta = nil }, runsOut: ", lost_after at 15:30:00"},
		"no limit":         {job: jobWith(9*time.Hour, nil), edit: func(n *api.Node) { n.Meta[structs.NodeMetaStaleLimit] = structs.NoStaleLimit }, runsOut: ", lost_after at 21:30:00"},
		"given up":         {status: "down", runsOut: ", stale_limit at 14:30:00"},
	} {
		t.Run(name, func(t *testing.T) {
			s := &standIn{job: c.job}
			node := s.addNode("n", "disconnected")
			node.StatusUpdatedAt = noon.Add(40 * time.Minute).Unix() // made ineligible later
			node.Events = []*api.NodeEvent{{Message: heartbeatMissed, Timestamp: noon}, {Message: heartbeatMissed, Timestamp: noon.Add(30 * time.Minute)}}
			if c.status != "" {
				node.Status = c.status
			} else {
				s.addAlloc(node, c.events...)
			}
			if c.edit != nil {
				c.edit(node)
			}
			must.Eq(t, []string{"n: disconnected since 12:30:00" + c.runsOut}, summaries(s.read(t, "")))
		})
	}
}

func TestEveryPageIsReadAndNoAllocationOnItsOwn(t *testing.T) {
	for _, circles := range []bool{false, true} {
		s := &standIn{circles: circles, job: jobWith(time.Hour, nil), gone: "collected"}
		away, last := s.addNode("away", "disconnected"), s.addNode("last", "ready")
		s.addNode("collected", "down")
		for range 2 * pageSize {
			s.addAlloc(away)
		}
		s.addAlloc(last, event(structs.EventStale, 1))
		must.Eq(t, []string{
			"away: disconnected since 12:00:00, lost_after at 13:00:00",
			"last: stale since 12:01:00, stale_limit at 13:01:00",
		}, summaries(s.read(t, "")))
		must.Eq(t, map[string]int{"nodes": 1, "node": 3, "allocations": 4, "allocation": 1}, s.calls)
	}
}

func TestMissingRightsAreNamed(t *testing.T) {
	for path, rule := range map[string]string{"/v1/nodes": `node { policy = "read" }`, "/v1/allocations": "read-job"} {
		s := &standIn{denied: func(r *http.Request) bool { return r.URL.Path == path }}
		_, err := Read(t.Context(), s.serve(t), "")
		must.ErrorContains(t, err, rule)
	}
}

func TestFilters(t *testing.T) {
	s := &standIn{}
	s.addNode("a", "ready").Meta["site"] = "north"
	s.addNode("b", "down")
	s.addNode("c", "ready").Meta = nil
	for filter, want := range map[string]string{
		`Meta.site == "north"`: "a", `State == "disconnected"`: "b", `RunsOut == "stale_limit"`: "b",
		`Version is empty`: "c", `Status != "down" and Name matches "[bc]"`: "c",
	} {
		nodes := s.read(t, filter).Nodes
		must.Len(t, 1, nodes, must.Sprint(filter))
		must.Eq(t, want, nodes[0].Name)
	}
	for filter, want := range map[string]string{`State = stale`: "not an expression", `Stat == "x"`: "Stat", `Since is empty`: "text fields"} {
		_, err := Read(t.Context(), new(standIn).serve(t), filter)
		must.ErrorContains(t, err, want)
	}
}

// BenchmarkThousandNodes reads 1,000 nodes of 150 attributes and 10 allocations
// each, half of them cut off, with 50 ms added to each call. The target is 5 s.
func BenchmarkThousandNodes(b *testing.B) {
	s := &standIn{job: jobWith(time.Hour, nil), roundTrip: 50 * time.Millisecond}
	attributes := map[string]string{}
	for i := range 150 {
		attributes[fmt.Sprintf("some.fingerprinted.attribute%d", i)] = "with a value of about this length"
	}
	for i := range 1000 {
		node := s.addNode(fmt.Sprint("node", i), []string{"ready", "disconnected"}[i%2])
		node.Attributes = attributes
		for j := range 10 {
			a := s.addAlloc(node, event("Received", 0), event("Task Setup", 0), event("Driver", 0), event("Started", 0), event(structs.EventStale, 1))
			a.JobID, a.ClientStatus = fmt.Sprint("job", i%20, "-", j), []string{"running", "unknown"}[i%2]
		}
	}
	client := s.serve(b)
	for b.Loop() {
		fleet, err := Read(b.Context(), client, "")
		must.NoError(b, err)
		must.Len(b, 1000, fleet.Nodes)
	}
}

func TestADeniedTaskIsWorseThanAStaleOneUntilItIsFresh(t *testing.T) {
	s := &standIn{}
	s.addAlloc(s.addNode("mended", "ready"), event(structs.EventDenied, 1), event(structs.EventFresh, 2))
	node := s.addNode("denied", "ready")
	s.addAlloc(node, event(structs.EventStale, 1))
	denied := s.addAlloc(node, event(structs.EventDenied, 5))
	nodes := s.read(t, "").Nodes
	must.Eq(t, []string{"denied", "fresh"}, []string{string(nodes[0].State), string(nodes[1].State)})
	must.Eq(t, denied.ID, nodes[0].AllocID)
}
