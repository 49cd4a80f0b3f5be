//go:build full

package soak

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// settling is how long after a start Nomad may still be saving it.
	settling = 3 * time.Second
	// prompt bounds what should take a few seconds: starting a dead task, or
	// acting on a change that is already rendered.
	prompt = 30 * time.Second
)

// A task is what the model knows of one allocation's task.
type task struct {
	*cluster.Task
	job     *job
	node    *node
	release int
	placed  time.Time

	rendered              versions // what its file has, and may not go below
	starts                []cluster.TaskStart
	startedOn             versions // of the last start, or of its placement
	firstStart, startedAt time.Time
	seenAlive             time.Time

	owed  int // crashes and reboots since the last start
	spare int // causes that the last start took in, which may each restart it yet
	// interrupted is set if the agent stopped between a cause and the start that
	// it leads to. Stock Nomad may then forget that start, or repeat it.
	interrupted bool
	crashed     bool      // since the last start
	lateToken   bool      // it was started on a token that Nomad had replaced
	tokenDue    bool      // and for another cause, so the new token's restart is to come
	purged      time.Time // zero once its answers are sure to be cached again
	denied      time.Time // when it was last open to a denial; zero once it is fresh again
	names       int       // the renaming that its churning template has reached

	override override
	frozenOn versions  // what it may not go above, while the freeze binds it
	stopped  time.Time // by `holdover alloc stop`

	reported string // ClientStatus, as the servers last had it
	ending   bool   // it has a reason to stop for good
	spoilt   bool   // something has been held against it, so it is judged no more
	gone     bool   // it has ended, and the servers know

	collected bool // see isCollected

	age      int64
	ageSince time.Time            // the outage of that age
	misled   map[string]time.Time // since when it has listed each instance wrongly
}

// wanted reports whether the task should go on running.
func (t *task) wanted() bool {
	return !t.ending && !t.spoilt && !t.job.stopped && t.release == t.job.release[t.node]
}

// diedWithMachine reports whether the task has yet to start after a power cut.
func (t *task) diedWithMachine() bool { return t.node.booted.After(t.startedAt) }

// cached reports whether Holdover owes the task all its answers, in any outage. An
// answer that has expired or been denied is owed until the machine loses power.
func (s *soak) cached(t *task) bool {
	withdrawn := t.diedWithMachine() && (t.job.limit != 0 || !t.denied.IsZero())
	return t.node != s.control && len(t.starts) > 0 && !t.job.optOut && t.purged.IsZero() && !withdrawn && !s.awaitsNewNames(t)
}

// check holds the nodes to the guarantees, at one moment.
func (s *soak) check() {
	for _, n := range s.nodes {
		s.tend(n)
	}
	sample := time.Since(s.sampled) > 700*time.Millisecond
	if sample {
		s.checkAllocations()
		s.sampled = time.Now()
	}
	for _, t := range s.tasks {
		if !t.gone {
			s.noteDenials(t)
			s.checkFiles(t)
			s.checkChurn(t)
			s.checkAlive(t)
			s.checkToken(t)
			s.checkOverride(t)
			s.checkFreeze(t)
			s.checkStopped(t)
		}
	}
	s.compare(min(time.Since(s.checked), time.Second))
	s.checked = time.Now()
	if sample {
		s.checkSite()
		for _, n := range s.site() {
			s.checkStatus(n)
		}
	}
}

// checkFiles judges the rendered file, and each start since the last look.
func (s *soak) checkFiles(t *task) {
	s.shareFrozenKey(t)
	file := t.values()
	_, missing := os.Stat(t.RenderedPath(0))
	switch {
	case len(file) > 0:
		t.rendered = s.versionsIn(t, file, t.rendered)
		s.judged(tally.Values, t)
	case len(t.starts) == 0 || !t.wanted() || t.job.fragile:
	case missing != nil && t.isCollected():
	case missing == nil && t.node.phase != running:
		// Nomad pipes each render to a subprocess, which writes whatever it has got.
		s.lose(t, tally.FileEmptied)
		t.spoilt = true
	default:
		s.broken(t, "has lost its rendered file")
	}
	for _, start := range t.Starts()[len(t.starts):] {
		s.checkNotFromCache(t)
		s.checkStart(t, start)
	}
}

// isCollected reports whether Nomad has deleted the allocation's directory, as it
// may once that has ended. Its end is judged when the servers hear of it.
func (t *task) isCollected() bool {
	t.collected = t.collected || strings.Contains(t.node.Log(), "garbage collecting allocation: alloc_id="+t.AllocID)
	return t.collected
}

func (t *task) values() map[string]string {
	values := map[string]string{}
	for _, line := range strings.Fields(t.Rendered(0)) {
		key, value, _ := strings.Cut(line, "=")
		values[key] = value
	}
	return values
}

// versionsIn demands values that were written, and are no older than least.
func (s *soak) versionsIn(t *task, values map[string]string, least versions) versions {
	found := versions{}
	for _, kind := range t.job.reads {
		value := values[string(kind)]
		version, err := strconv.Atoi(strings.TrimPrefix(value, secret))
		if err != nil || version < least[kind] || version > s.written[kind] {
			s.broken(t, "has a wrong value: %q from %s, want a version from %d to %d", value, kind, least[kind], s.written[kind])
		}
		found[kind] = version
	}
	return found
}

// checkNotFromCache demands that a start which has no right to the cache did not
// happen while an upstream that it needs was severed.
func (s *soak) checkNotFromCache(t *task) {
	for _, kind := range t.job.reads {
		since, severed := s.severedSince(kind)
		afterBoot := kind != structs.KindConsul && t.node.booted.After(since) && t.diedWithMachine()
		switch {
		case !severed:
		case len(t.starts) == 0 && t.placed.After(since):
			s.broken(t, "has had its first start without %s", kind)
		case afterBoot && t.job.optOut:
			s.broken(t, "has opted out, and started without %s", kind)
		case afterBoot && t.purged.After(since) && t.node.booted.After(t.purged):
			s.broken(t, "was purged, and has started without %s", kind)
		case afterBoot && t.job.limit != 0 && t.node.booted.Sub(since) > t.job.limit:
			s.broken(t, "is past its limit, and has started without %s", kind)
		default:
			s.judged(tally.StartsInOutage, t)
		}
	}
}

// checkStart demands a cause. Causes that come close together may share a start
// or have one each, so those left over stay good for a short while.
func (s *soak) checkStart(t *task, start cluster.TaskStart) {
	found, causes := s.versionsIn(t, start.Env, t.startedOn), t.owed
	if time.Since(t.startedAt) < prompt {
		causes += t.spare
	}
	if old := t.token(); !t.job.noop {
		for kind, version := range found {
			causes += version - t.startedOn[kind]
		}
		if len(t.starts) > 0 && start.Env["override"] != t.starts[len(t.starts)-1].Env["override"] {
			causes++
		}
		t.lateToken, t.tokenDue = false, false
		if old != "" && (old != start.Env["VAULT_TOKEN"] || old != t.tokenFile()) && !s.tokenWorks(old) {
			if old == start.Env["VAULT_TOKEN"] {
				s.startedOnOldToken(t, causes > 0)
			} else {
				s.judged(tally.NewTokens, t)
				t.node.counts.NewTokens++
			}
			causes++
		}
	}
	switch {
	case t.spoilt:
	case causes > 0:
		s.judged(tally.Starts, t)
	case t.interrupted:
		s.lose(t, tally.StartRepeated)
	default:
		s.broken(t, "has restarted with no cause: as PID %d on %v", start.PID, found)
	}
	if len(t.starts) == 0 {
		t.firstStart = time.Now()
	}
	t.starts, t.startedOn, t.startedAt = append(t.starts, start), found, time.Now()
	t.owed, t.spare, t.interrupted, t.crashed, t.seenAlive = 0, max(causes-1, 0), false, false, time.Now()
}

// startedOnOldToken judges a start between Nomad's login and its setting of the
// environment. With a cause of its own, it is like any start on a dead token. If the
// new token caused it, no other will follow.
func (s *soak) startedOnOldToken(t *task, otherCause bool) {
	if t.lateToken, t.tokenDue = true, otherCause; otherCause {
		s.logf("  %s has started just ahead of its new token", t)
	} else {
		s.lose(t, tally.LeftOnOldToken)
	}
}

// checkToken demands the restart that is due for a new token. Nomad skips it for
// a task that is just starting.
func (s *soak) checkToken(t *task) {
	if t.tokenDue && t.wanted() && t.Alive() && time.Since(t.startedAt) > prompt {
		t.tokenDue = false
		s.lose(t, tally.LeftOnOldToken)
	}
}

// token returns the Vault token of the last start that the model has seen.
func (t *task) token() string {
	if len(t.starts) == 0 {
		return ""
	}
	return t.starts[len(t.starts)-1].Env["VAULT_TOKEN"]
}

func (t *task) tokenFile() string {
	token, _ := os.ReadFile(filepath.Join(t.Dir(), "secrets", "vault_token"))
	return string(token)
}

func (s *soak) tokenWorks(token string) bool {
	err := s.Vault.CheckToken(s.ctx, token)
	if status, answered := errors.AsType[*cluster.StatusError](err); !answered || status.Code != http.StatusServiceUnavailable {
		must.True(s.t, err == nil || answered && status.Code == http.StatusForbidden, must.Sprint(err))
	}
	return err == nil // a sealed Vault cannot say, and the task gets the benefit
}

// current reports whether the task's process has what its files have.
func (t *task) current() bool {
	for key, value := range t.values() {
		if t.Env(key) != value {
			return false
		}
	}
	return t.tokenFile() == t.token() || t.lateToken
}

// interrupt notes that the agent has just stopped, alone or with the machine.
func (t *task) interrupt(machine bool) {
	if machine {
		t.owed++
	} else if !t.Alive() || !t.job.noop && !t.current() || time.Since(t.startedAt) < settling {
		t.interrupted = true
	}
}

// checkAlive demands that a task with cached answers is not left dead, whatever is cut.
func (s *soak) checkAlive(t *task) {
	awaitsDriver := t.node == s.twin && s.driverMissed(time.Now())
	// Nomad logs tasks in one at a time. On such a link, the control sets the pace.
	link := s.faults[structs.KindVault]
	queues := link != nil && link.drags && slices.Contains(t.job.reads, structs.KindVault)
	if !s.cached(t) || !t.wanted() || t.node.phase != running || awaitsDriver || queues || t.Alive() || s.sharesConsulWithNewTask(t) {
		t.seenAlive = time.Now()
	} else {
		s.judged(tally.Supervision, t)
	}
	if dead := min(time.Since(t.seenAlive), time.Since(t.node.since)); dead > prompt {
		s.broken(t, "has been dead for too long: %s", dead.Round(time.Second))
	}
}

// sharesConsulWithNewTask reports whether the task's Consul query, which has the
// node's token, must be held because a never-started task could be asking.
func (s *soak) sharesConsulWithNewTask(t *task) bool {
	if s.faults[structs.KindConsul] == nil || !slices.Contains(t.job.reads, structs.KindConsul) {
		return false
	}
	for _, other := range s.tasks {
		unheard := !other.ending || s.faults[structs.KindNomad] != nil
		if other.node == t.node && len(other.starts) == 0 && unheard && slices.Contains(other.job.reads, structs.KindConsul) {
			return true
		}
	}
	return false
}
