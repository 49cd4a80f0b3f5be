//go:build full

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// An override adds an item to an answer, and leaves the version as it is.
type override struct {
	item    string // empty once it is cleared
	version int    // of the answer that it was set on
	since   time.Time
	until   time.Time
}

// overridable has each query as the command names it, and how a template reads the item.
var overridable = map[structs.Kind]struct{ query, text string }{
	structs.KindNomad: {`nomadVar "app"`, `{{ with nomadVar "app" }}{{ .override }}{{ end }}`},
	structs.KindVault: {`secret "kv1/app"`, `{{ with secret "kv1/app" }}{{ or .Data.override "" }}{{ end }}`},
}

func (j *job) overridable() bool { return len(j.reads) == 1 && j.reads[0] != structs.KindConsul }

// twinIsUp reports whether the twin can take an operator's command.
func (s *soak) twinIsUp() bool {
	return s.twin.phase == running && time.Since(s.twin.since) > settling
}

func (s *soak) operate(args ...string) cluster.Output {
	s.logf("holdover %s", strings.Join(args, " "))
	out, err := s.twin.Holdover(s.ctx, args...)
	must.NoError(s.t, err)
	return out
}

func (s *soak) mustOperate(args ...string) (ok bool) {
	out := s.operate(args...)
	if out.ExitCode != 0 {
		s.fail("the command was refused: %s", out)
	}
	return out.ExitCode == 0
}

// hasAnswers reports whether nothing can have taken the task's answers from the cache.
func (s *soak) hasAnswers(t *task) bool { return s.cached(t) && t.job.limit == 0 && t.denied.IsZero() }

// pickOnTwin picks among the twin's running tasks that fit, or returns nil.
func (s *soak) pickOnTwin(step step, fits func(*task) bool) *task {
	var tasks []*task
	for _, j := range s.jobs {
		if t := s.latest(j, s.twin); t != nil && t.wanted() && t.Alive() && s.cached(t) && fits(t) {
			tasks = append(tasks, t)
		}
	}
	if len(tasks) == 0 || !s.twinIsUp() {
		return nil
	}
	return pickFrom(tasks, step)
}

func (s *soak) override(step step) {
	t := s.pickOnTwin(step, func(t *task) bool {
		return t.job.overridable() && s.hasAnswers(t) && t.override.item == "" && t.rendered[t.job.reads[0]] == s.written[t.job.reads[0]]
	})
	if t == nil {
		return
	}
	kind, item := t.job.reads[0], fmt.Sprint(secret, "override-", step.pick)
	if s.mustOperate("override", "set", t.AllocID, t.Name, overridable[kind].query, "override="+item) {
		t.override = override{item: item, version: s.written[kind], since: time.Now(), until: time.Now().Add(step.lasts)}
	}
}

func (s *soak) clearOverride(t *task) {
	kind := t.job.reads[0]
	if t.values()["override"] != t.Env("override") {
		t.owed++ // for the override, which no start will show
	}
	out := s.operate("override", "clear", t.AllocID, t.Name, overridable[kind].query)
	// A change or a deletion at the upstream may have ended it already.
	if out.ExitCode != 0 && s.written[kind] == t.override.version && t.denied.IsZero() {
		s.broken(t, "has lost its override: %s", out)
	}
	t.override.item, t.override.since = "", time.Now()
}

// checkOverride demands the override's item from when it is set until it is cleared
// or the upstream changes, and never after.
func (s *soak) checkOverride(t *task) {
	if t.override.since.IsZero() || !t.wanted() {
		return
	}
	kind, file := t.job.reads[0], t.values()
	overdue := t.node.phase == running && min(time.Since(t.override.since), time.Since(t.node.since)) > prompt
	switch {
	case file["override"] != "" && file[string(kind)] != fmt.Sprint(secret, t.override.version) && overdue:
		s.broken(t, "has kept its override through a change")
	case t.override.item != "" && s.written[kind] != t.override.version:
	case file["override"] == t.override.item:
		if t.override.item != "" && t.Env("override") == t.override.item {
			s.judged(tally.Overrides, t)
		}
	case overdue && s.hasAnswers(t) && t.Alive():
		s.broken(t, "has the wrong override: %q, want %q", file["override"], t.override.item)
	}
}

func (s *soak) freeze(step step) {
	if !s.twinIsUp() || s.frozen() || !s.mustOperate("freeze", "-for=1h") {
		return
	}
	s.thawAt, s.frozenKey = time.Now().Add(step.lasts), s.written[structs.KindConsul]
	for _, t := range s.tasks {
		if t.node == s.twin && t.Alive() {
			t.frozenOn = maps.Clone(s.written)
		}
		if t.node == s.twin && !t.gone && len(t.starts) > 0 && slices.Contains(t.job.reads, structs.KindConsul) {
			s.frozenKey = min(s.frozenKey, t.rendered[structs.KindConsul])
		}
	}
}

// shareFrozenKey lets a task that is new in a freeze begin on the key that the running
// tasks have. Its query names no task, so it cannot be given a newer one.
func (s *soak) shareFrozenKey(t *task) {
	if t.node == s.twin && len(t.starts) == 0 && (s.frozen() || t.placed.Before(s.thawed)) {
		for _, least := range []*versions{&t.rendered, &t.startedOn} {
			*least = maps.Clone(*least)
			(*least)[structs.KindConsul] = min((*least)[structs.KindConsul], s.frozenKey)
		}
	}
}

func (s *soak) frozen() bool { return !s.thawAt.IsZero() }

// checkFreeze demands that a task renders nothing that was written since the freeze.
func (s *soak) checkFreeze(t *task) {
	if !s.frozen() || !s.hasAnswers(t) || !t.wanted() {
		t.frozenOn = nil
	}
	if t.frozenOn == nil {
		return
	}
	fellow := s.latest(t.job, s.control)
	for _, kind := range t.job.reads {
		if t.rendered[kind] > t.frozenOn[kind] {
			s.broken(t, "has changed in a freeze: to version %d from %s", t.rendered[kind], kind)
		} else if fellow != nil && fellow.rendered[kind] > t.frozenOn[kind] {
			s.judged(tally.Freezes, t)
		}
	}
}

// endControls clears the overrides and thaws the freeze that are due by then. A twin
// that is not up keeps them until the next call.
func (s *soak) endControls(by time.Time) {
	if !s.twinIsUp() {
		return
	}
	if s.frozen() && s.thawAt.Before(by) {
		s.thawAt = time.Time{}
		s.mustOperate("thaw")
		s.thawed = time.Now()
	}
	for _, t := range s.tasks {
		if t.override.item != "" && t.override.until.Before(by) && !t.gone && t.wanted() {
			s.clearOverride(t)
		}
	}
}

// stopOnNode stops an allocation without the servers, which it cuts if it must.
func (s *soak) stopOnNode(step step) {
	if _, severed := s.severedSince(structs.KindNomad); !severed {
		step.kind = structs.KindNomad
		s.strike(cut, step)
		s.watch(time.Second)
	}
	t := s.pickOnTwin(step, func(t *task) bool { return !t.crashed })
	if t == nil {
		return
	}
	status, err := s.status(s.twin)
	must.NoError(s.t, err)
	_, severed := s.severedSince(structs.KindNomad)
	down := slices.ContainsFunc(status.Upstreams, func(u structs.Upstream) bool {
		return u.Kind == structs.KindNomad && u.State == structs.UpstreamDown
	})
	if severed && down && s.mustOperate("alloc", "stop", t.AllocID) {
		t.ending, t.stopped = true, time.Now()
	}
}

// checkStopped demands that a stopped task ends, and stays ended.
func (s *soak) checkStopped(t *task) {
	switch {
	case t.stopped.IsZero():
	case t.startedAt.Sub(t.stopped) > prompt:
		s.broken(t, "has started after it was stopped")
	case !t.Alive():
		s.judged(tally.Stops, t)
	case t.node.phase == running && min(time.Since(t.stopped), time.Since(t.node.since)) > prompt:
		s.broken(t, "runs on after it was stopped")
	}
}
