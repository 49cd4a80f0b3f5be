package site

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/test/node"
)

// The servers go on listing such a service, since Nomad never removes it.
func TestAServiceThatIsSlowToReturnFromARebootDoesNotFlicker(t *testing.T) {
	for name, outage := range map[string]bool{"connected": false, "after an outage": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := node.New(t, policy.Policy{StaleOK: true})
				n.AddTask("alloc", allocrunner.Task{Progress: node.Running})
				config := Config{Tasks: n.Tasks, File: n.File, Clock: n.Clock}
				service := catalog.Service{ID: "id", ServiceName: "db", Namespace: "default", AllocID: "alloc", ModifyIndex: 5}
				New(config).Wrote(catalog.Record{Service: service, Index: 5})
				time.Sleep(time.Minute)
				s := New(config)
				must.True(t, s.doubt([]string{"alloc"}))
				if outage {
					time.Sleep(2 * returnTime)
					s.sweep(true, 0)
				}

				answer := catalog.Answer{Namespace: "default", Name: "db", Index: 5, Services: []catalog.Service{service}}
				for range 5 * echoTime / sweepEvery {
					time.Sleep(sweepEvery)
					s.sweep(false, 9)
					must.Eq(t, outage, len(catalog.Merge(answer, s.View("default", "db", 0), nil).Services) == 0)
				}

				n.Tasks.End("alloc", false)
				for range 3 {
					s.sweep(false, 9)
					time.Sleep(echoTime)
				}
				must.SliceEmpty(t, s.View("default", "db", 0).Records)
			})
		})
	}
}

// Holdover holds Nomad back while dockerd is late.
func TestAGroupHasItsTimeToStartHoweverLateNomadDoes(t *testing.T) {
	onSite(t, func(t *testing.T, s *Site) {
		s.Tasks.Learn(&allocrunner.Alloc{ID: "late", Tasks: []allocrunner.Task{{Name: "app", Fate: allocrunner.Unconfirmed}}})
		record := service("late", "")
		record.AllocID = "late"
		hiddenAfter := func(d time.Duration) bool {
			time.Sleep(d)
			s.sweep(true, 0)
			o, _ := s.own.Get("late")
			return o.shown().Removed
		}
		time.Sleep(2 * returnTime)
		s.Wrote(record)
		must.False(t, hiddenAfter(returnTime-time.Second))
		must.True(t, hiddenAfter(2*time.Second))
	})
}
