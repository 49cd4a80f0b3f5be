package gate_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
)

func TestEachDecisionIsLoggedOnceWithItsReasonAndNoSecret(t *testing.T) {
	scenario(t, policy.Policy{StaleOK: true, Limit: time.Minute}, func(t *testing.T, r *rig) {
		var log bytes.Buffer
		synctest.Wait()
		r.Gate.Log = hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Debug, JSONFormat: true})
		r.AddTask("old", running(`{{ secret "kv/hunter2" }}`))
		secret := func(q *request) { q.Label = templates.Label("secret", "kv/hunter2") }
		s := r.script().always(value("swordfish", 11))
		<-r.ask(r.task, 0, s.use, secret)

		s.always(http500)
		<-r.ask(r.task, 0, s.use, secret)
		held := r.ask(r.task, 11, s.use, secret)
		mustWait(t, 2*time.Minute, held)
		s.always(value("swordfish", 11))
		<-held

		s.always(http500)
		r.cut()
		<-r.ask(r.AddTask("new", allocrunner.Task{}), 0, s.use, secret)
		r.Gate.Decide(r.task, "Vault token", false, r.Clock.Now())
		r.Gate.Decide(r.AddTask("unstarted", allocrunner.Task{}), "Vault token", true, r.Clock.Now())

		must.StrNotContains(t, log.String(), "hunter2")
		must.StrNotContains(t, log.String(), "swordfish")
		var lines []string
		for text := range bytes.Lines(log.Bytes()) {
			var line map[string]any
			must.NoError(t, json.Unmarshal(text, &line))
			lines = append(lines, fmt.Sprintf("%v %v: %v (%v)", line["alloc_id"], line["@message"], line["reason"], line["cause"]))
		}
		must.Eq(t, []string{
			"old serve: running, and within the limit (HTTP 500)",
			"old hold: the asker has the cached answer, and waits for a newer one (HTTP 500)",
			"old hold: past the limit (HTTP 500)",
			"new pass the error: first render (refused)",
			"old hold: nothing usable is cached (<nil>)",
			"unstarted pass the error: first render (<nil>)",
		}, lines)
	})
}
