package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Invariant is something that must always hold.
type Invariant string

// The invariants.
const (
	NoError       Invariant = "no error reaches a running task"
	FirstRender   Invariant = "first renders get nothing cached"
	WithinLimit   Invariant = "nothing past its limit is served"
	HonestAge     Invariant = "no age shows too low"
	NeverBack     Invariant = "no task gets an older answer"
	CatchesUp     Invariant = "every task is current within one backoff of stock"
	FewFetches    Invariant = "fetches stay close to stock's"
	OneEffect     Invariant = "no request with an effect is doubled"
	FewRecords    Invariant = "only queries in use have records"
	Restored      Invariant = "an agent restart changes nothing"
	DeadToken     Invariant = "Nomad hears of a dead token only when a new one works"
	NoLeak        Invariant = "no login leaks a token"
	MeantToEnd    Invariant = "a token that was meant to end gets no login"
	OverrideComes Invariant = "an override reaches its reader"
	OverrideLasts Invariant = "an override lasts until it is cleared or the content changes"
	FreezeHolds   Invariant = "a freeze holds changes back"
	ThawCatchesUp Invariant = "every task catches up after a thaw"
)

// Invariants lists them all.
var Invariants = []Invariant{
	NoError, FirstRender, WithinLimit, HonestAge, NeverBack, CatchesUp, FewFetches, OneEffect, FewRecords, Restored,
	DeadToken, NoLeak, MeantToEnd, OverrideComes, OverrideLasts, FreezeHolds, ThawCatchesUp,
}

const (
	// inTransit is how long the node cannot know of a change: on a slow link, a reply comes,
	// the next watch goes, and its reply comes.
	inTransit = 3*slowDelay + time.Second
	// unnoticed is how long a query can fail before it shows: a silence, and a try that is overdue.
	unnoticed = longSilence + 15*time.Second + inTransit
	// extraFetches is what each command of a script may cost beyond stock.
	extraFetches = 10
	// restoreTime is how long a node waits for Nomad to restore a template.
	restoreTime = 10*time.Minute + 15*time.Second
	// unusedFor outlasts a watch, and the wait for Nomad to restore a template.
	unusedFor = 12 * time.Minute
)

func (s *sim) judge(i Invariant, holds bool, format string, args ...any) {
	if s.Judged[i]++; !holds && s.Broken == "" {
		s.Broken, s.Why = i, fmt.Sprintf("at %s: ", s.now.Round(time.Millisecond))+fmt.Sprintf(format, args...)
	}
}

// checkError allows a running task one kind of error: a roll call of a dynamic template's
// first read, for at most half of its retries.
func (s *sim) checkError(r *record, v *view) {
	if v.stopped || !v.task.started {
		return
	}
	if _, set := s.disk.overrides[r.id]; set && !s.asker(r.id).Unconfirmed {
		s.judge(OverrideLasts, false, "%s gets an error for %s in place of the override", v.task.name, v.key)
	}
	s.judge(NoError, s.with(Exit) || v.called && s.with(Dynamic) && v.has == nil && v.retries < retry.Attempts/2, "%s gets error %d for %s", v.task.name, v.retries+1, v.key)
}

// checkAnswer judges an answer on its way to a template.
func (s *sim) checkAnswer(r *record, v *view, a answer, from query.Source) {
	t, h := v.task, s.history(r.id)
	if s.Kind == Credential && r.id.key != preflight && from == query.Live {
		s.judge(OneEffect, !s.truth.delivered[a.serial], "%s is given out twice", a)
		s.truth.delivered[a.serial] = true
	}
	if v.stopped {
		return
	}
	if t.started && !s.with(Exit) {
		s.judge(NoError, true, "")
	}
	// A shared query cannot give a new task more than its frozen siblings have.
	if (!t.started || t.unconfirmed) && v.has == nil && (!s.disk.frozen || !s.with(Shared)) {
		s.judge(FirstRender, from != query.Stored, "%s gets %s from the cache", t.name, r.id.key)
	}
	if r.id.key == preflight {
		return
	}
	if _, set := s.disk.overrides[r.id]; set && !s.asker(r.id).Unconfirmed {
		s.judge(OverrideLasts, a.override, "%s gets %s = %s in place of the override", t.name, v.key, a)
	}
	if a.override {
		return
	}
	had := t.had[v.key]
	if from == query.Stored && (v.has == nil || v.has.content() != a.content()) {
		if age := s.trueAge(r.id); s.Limit != 0 && !s.restores(v, a) {
			s.judge(WithinLimit, age <= s.Limit+inTransit, "%s gets %s = %s, which is %s old", t.name, v.key, a, age)
		}
	}
	if had == nil || had.mayBeGone && from == query.Live {
		return
	}
	s.judge(NeverBack, a.version >= had.version, "%s gets %s = %s after %s", t.name, v.key, a, had.answer)
	if s.disk.frozen && t.started && s.Kind != Credential && !s.with(Perishable) {
		s.judge(FreezeHolds, a.version <= max(had.version, h.unfrozen), "%s gets %s = %s", t.name, v.key, a)
	}
}

// restores reports whether an answer is one that a task had in use through an agent restart,
// and needs for its restored template. Nomad may build that twice, if the token is replaced.
// A shared query names no task, so what one task needs, any may be given.
func (s *sim) restores(v *view, a answer) bool {
	return v.has == nil && !s.with(Exit) && slices.ContainsFunc(s.ours.tasks, func(t *task) bool {
		had := t.had[v.key]
		return (t == v.task || s.with(Shared)) && had != nil && had.version <= a.version && s.now < had.restoreBy && !t.died
	})
}

func (s *sim) checkFetch(r *record, f query.Fetch) {
	if s.Kind != Credential || r.id.key == preflight {
		return
	}
	// One that was sent before the link was last down may never end.
	underWay := 0
	for _, t := range r.Tries {
		if t.Under.Epoch == s.agent.epoch {
			underWay++
		}
	}
	s.judge(OneEffect, f.For != 0 && underWay <= max(len(r.waiters), 1), "%s has %d under way for %d askers", r.id, underWay, len(r.waiters))
}

func (s *sim) checkOverrideEnd(r *record) {
	s.judge(OverrideLasts, r.live != nil && r.live.Content != s.disk.overrides[r.id].Base, "that of %s ends for no reason", r.id)
}

func (s *sim) checkRefusal(k *keptToken) {
	// Nobody can know that a token has been revoked since it last worked.
	spare := s.upstream.token(k.Spare.Value)
	works := spare != nil && s.now < spare.expires+inTransit
	s.judge(DeadToken, s.with(Exit) || works && !s.with(Kills), "%s has no new token that Nomad could take", k.task.name)
}

// checkState judges how things stand, after every event.
func (s *sim) checkState() {
	if !s.agent.running {
		return
	}
	for _, t := range s.ours.tasks {
		for _, v := range t.views {
			s.history(s.idOf(t, v.key)).used = s.now
			s.checkAge(v)
			s.checkRestored(v)
			s.checkCurrent(v)
		}
	}
	for _, r := range s.agent.records {
		if r.id.key != preflight {
			s.checkRecord(r)
		}
	}
	for _, t := range s.upstream.tokens {
		if k := s.keptFor(t.task); t.owed && s.alive(t) {
			s.judge(NoLeak, k != nil && k.Spare.Value == t.value, "%s of %s is alive, and nobody has it", t.value, t.task)
		}
	}
	// Polls come at random times, and ours can come sooner than stock's.
	most := s.stock.fetches + s.stock.fetches/10 + extraFetches*s.truth.commands
	s.judge(FewFetches, s.ours.fetches <= most, "%d, and stock made %d", s.ours.fetches, s.stock.fetches)
}

func (s *sim) checkRecord(r *record) {
	h := s.history(r.id)
	if _, overridden := s.disk.overrides[r.id]; s.with(Dynamic) && h.used < s.now && !overridden && !s.asker(r.id).Idle && !s.tokenHasEnded(r.id.owner) {
		s.judge(FewRecords, min(s.now-h.used, s.calmFor(r.id.key)) <= unusedFor, "%s was last used at %s", r.id, h.used)
	}
}

func (s *sim) tokenHasEnded(name string) bool {
	k := s.keptFor(name)
	return k != nil && (s.with(Batch) || s.with(MayExpire)) && !s.alive(s.upstream.token(k.Value))
}

func (s *sim) checkAge(v *view) {
	id := s.idOf(v.task, v.key)
	r, age := s.find(id), s.trueAge(id)
	if r == nil || r.cached == nil || !v.task.started || age <= inTransit {
		return
	}
	if status := r.Show(s.world(r)); status.State != structs.StateFresh {
		s.judge(HonestAge, status.Age >= age-inTransit, "%s shows as %s old, and is %s", id, status.Age, age)
	} else if v.flown && s.now-v.asking > unnoticed {
		s.judge(HonestAge, age <= unnoticed, "%s shows as fresh, and is %s old", id, age)
	}
}

// checkRestored is for a task that has run through an agent restart.
func (s *sim) checkRestored(v *view) {
	t := v.task
	had, asker := t.had[v.key], s.asker(s.idOf(t, v.key))
	if had == nil || had.mayBeGone || had.restoreBy == 0 || v.began != s.agent.began || asker.Stage != query.Running || asker.Died || asker.Exit {
		return
	}
	if p := s.history(queryID{t.name, preflight}); v.flown || !p.purged {
		waited := s.now - max(v.began, s.truth.disturbed, s.truth.stuckUntil)
		s.judge(Restored, v.has != nil || waited <= 2*unnoticed, "%s has yet to get %s back", t.name, v.key)
	}
}

// checkCurrent judges whether a template has what it should, once it has had the time.
func (s *sim) checkCurrent(v *view) {
	t, id := v.task, s.idOf(v.task, v.key)
	asker := s.asker(id)
	if s.with(Once) && v.has != nil {
		return
	}

	// A template that is told its real lease sleeps that long.
	var asleep time.Duration
	if s.Kind == Poll || s.Kind == Credential || s.with(Exit) {
		asleep = lease
	}
	current := s.upstream.key(v.key).answer
	if o, set := s.disk.overrides[id]; set {
		if v.has != nil && !asker.Unconfirmed && v.retries == 0 {
			late := s.now-max(o.set, v.since, s.truth.disturbed) > 3*time.Second+asleep
			s.judge(OverrideComes, v.has.content() == o.Content || !late, "%s still has %s = %s", t.name, v.key, v.has)
		}
		if o.Base == current.content() {
			return
		}
	}

	twin := s.stock.task(t.name).view(v.key)
	if twin == nil || twin.has == nil || twin.has.version != current.version || s.tokenHasEnded(t.name) {
		return
	}
	behind := min(s.calmFor(v.key), s.now-twin.since)
	if s.Kind != Watch {
		behind -= lease // two nodes do not poll in step
	}
	if behind > retry.MaxBackoff+inTransit {
		invariant := CatchesUp
		if s.truth.thawed {
			invariant = ThawCatchesUp
		}
		s.judge(invariant, v.has != nil && v.has.version == current.version, "%s has %s = %v, and stock has had %s since %s", t.name, v.key, v.has, current, twin.since)
	}
}
