package fleet

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
)

func at(minute int) time.Time { return noon.Add(time.Duration(minute) * time.Minute) }

func TestSinceStandsStillWhileTheServersRepeatTheirEvent(t *testing.T) {
	for name, c := range map[string]struct {
		node, alloc string
		states      []allocState
	}{
		"unknown":            {"disconnected", "unknown", []allocState{{"unknown", at(5)}}},
		"a second outage":    {"disconnected", "unknown", []allocState{{"unknown", at(1)}, {"running", at(2)}, {"unknown", at(5)}}},
		"unknown, then lost": {"down", "lost", []allocState{{"unknown", at(5)}, {"lost", at(65)}}},
		"lost at once":       {"down", "lost", []allocState{{"unknown", at(1)}, {"running", at(2)}, {"lost", at(5)}}},
	} {
		s := &standIn{job: jobWith(time.Hour, nil), states: c.states}
		node := s.addNode("n", c.node)
		node.Events = []*api.NodeEvent{{Message: heartbeatMissed, Timestamp: at(69)}, {Message: heartbeatMissed, Timestamp: at(70)}}
		s.addAlloc(node).ClientStatus = c.alloc
		must.Eq(t, []string{"n: disconnected since 12:05:00, lost_after at 13:05:00"}, summaries(s.read(t, "")), must.Sprint(name))
	}
}

func TestAnAllocationLostInAnEarlierOutageSaysNothing(t *testing.T) {
	s := &standIn{job: jobWith(0, nil), states: []allocState{{"lost", at(5)}}}
	for _, status := range []string{"down", "ready"} {
		node := s.addNode(status, status)
		node.Events = []*api.NodeEvent{{Message: returnEvents[0], Timestamp: at(10)}, {Message: heartbeatMissed, Timestamp: at(30)}}
		lost := s.addAlloc(node)
		lost.ClientStatus, lost.ModifyTime = "lost", at(5).UnixNano()
	}
	must.Eq(t, []string{"down: disconnected since 12:30:00, stale_limit at 14:30:00", "ready: fresh since 12:00:00"}, summaries(s.read(t, "")))
	must.SliceEmpty(t, s.read(t, "Warnings is not empty").Nodes)
}

func TestAGroupWithNoLostAfterShowsBeforeAndDuringAnOutage(t *testing.T) {
	s := &standIn{job: jobWith(0, nil), states: []allocState{{"lost", at(5)}}}
	lost := s.addAlloc(s.addNode("away", "down"))
	lost.ClientStatus, lost.DesiredStatus = "lost", "stop"
	ready := s.addNode("ready", "ready")
	s.addAlloc(ready)
	s.addAlloc(ready)
	s.addAlloc(s.addNode("stopping", "ready")).DesiredStatus = "stop"

	fleet := s.read(t, "Warnings is not empty")
	must.Eq(t, []string{"away: disconnected since 12:05:00, lost_after at 12:05:00", "ready: fresh since 12:00:00"}, summaries(fleet))
	for _, node := range fleet.Nodes {
		must.Len(t, 1, node.Warnings)
		must.StrHasPrefix(t, `Group "group" of job "web" in namespace "default" has no disconnect.lost_after`, node.Warnings[0].Message)
	}
}

func TestMaxClientDisconnectCountsOnlyWithOldServers(t *testing.T) {
	for build, want := range map[string]string{"1.9.7+ent": "13:00:00", "1.10.0-rc.1": "12:00:00", "2.0.5": "12:00:00"} {
		s := &standIn{job: jobWith(0, nil), members: []*api.AgentMember{
			{Status: "alive", Tags: map[string]string{"region": "eu", "build": "1.9.7"}},
			{Status: "alive", Tags: map[string]string{"region": "eu", "build": build}},
			{Status: "left", Tags: map[string]string{"region": "eu", "build": "1.11.3"}},
			{Status: "alive", Tags: map[string]string{"region": "us", "build": "1.11.3"}},
		}}
		group := s.job.TaskGroups[0]
		s.job.Region, group.Disconnect, group.MaxClientDisconnect = new("eu"), nil, new(time.Hour) //nolint:staticcheck // the point
		s.addAlloc(s.addNode("n", "disconnected"))
		must.Eq(t, []string{"n: disconnected since 12:00:00, lost_after at " + want}, summaries(s.read(t, "")), must.Sprint(build))
	}
}
