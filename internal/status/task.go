package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func (s *snapshot) task(a *allocrunner.Alloc, t *allocrunner.Task) Task {
	owner := servicecache.Owner{AllocID: a.ID, Task: t.Name}
	out := Task{Task: structs.Task{
		AllocID: a.ID, Namespace: a.Namespace, JobID: a.JobID, Group: a.Group, Task: t.Name,
		State: structs.StateFresh,
		Policy: structs.Policy{
			StaleOK: t.Policy.StaleOK, StaleLimitSeconds: seconds(t.Policy.Limit), ExitOnRetryFailure: t.Policy.Exit, StaleReschedule: t.Policy.Reschedule,
			StaleSite: t.Policy.StaleOK && !t.Policy.Frozen,
		},
		Started: t.Started, RunState: cmp.Or(t.State, "pending"), Failed: t.Failed, Restarts: t.Restarts,
		LostAfterSeconds: seconds(a.LostAfter), StopAfterSeconds: seconds(a.StopAfter),
	}, startedAt: t.StartedAt}
	servers := s.sources[upstream.Servers.String()]
	if t.Failed {
		out.Problem = cmp.Or(t.Problem, "Nomad gives no reason")
		out.Reason = fmt.Sprintf("failed (%s); %s", out.Problem, s.Outlook(a.ID))
		out.warn(taskFailed, out.Reason)
	}
	if t.Dead() || t.Failed {
		if a.Failing() && !servers.Up() {
			out.Causes = []upstream.ID{servers.ID}
		}
		return out
	}

	queries := append(s.needsOf(owner), s.shared.of(t)...)
	token, tokenNeed, hasToken := s.tokenOf(owner, t)
	if hasToken {
		queries = append(queries, tokenNeed)
	}
	queries = append(queries, s.implied(a, t, queries)...)
	for i := range queries {
		q := &queries[i]
		if q.InDoubt && q.shared && q.State == structs.StateStale && t.Fate != allocrunner.Lives {
			q.State = structs.StateBlocked // it needs that answer to start again
		}
		s.include(&out, t, *q)
	}
	slices.SortFunc(out.Queries, func(a, b structs.Query) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Query, b.Query))
	})
	slices.SortFunc(out.Causes, func(a, b upstream.ID) int { return cmp.Compare(a.String(), b.String()) })
	for _, from := range s.used(t, queries) {
		out.uses = append(out.uses, from.ID)
	}
	out.noteLosses(s.losses(a, t, token, queries))
	out.Reason = s.reason(&out, t, queries)
	if t.Problem != "" && (servers.Down() || out.State != structs.StateFresh) {
		out.Problem, out.Reason = t.Problem, strings.TrimPrefix(out.Reason+". Not running ("+t.Problem+")", ". ")
		out.warn(notRunning, t.Problem)
	}

	// Nomad calls a task pending again when it finds it dead after a reboot.
	if why, unstarted := s.Withheld(); why != "" && t.Started && (unstarted || t.State == "pending") && servers.Down() {
		out.State, out.Reason = structs.StateBlocked, s.since(servers, query.Outage{})+"; not started again after a reboot, since "+why
		if !slices.Contains(out.Causes, servers.ID) {
			out.Causes = append(out.Causes, servers.ID)
		}
		out.warn(rebootWithheld, why)
	}
	if s.Tasks.Standing(owner, servicecache.Label{}).Unconfirmed && servers.Down() && !slices.Contains(out.Causes, servers.ID) {
		out.State, out.Causes = structs.StateBlocked, append(out.Causes, servers.ID)
		out.Reason = s.since(servers, query.Outage{}) + "; not started again after a reboot, since " + notConfirmed
		out.warn(rebootWithheld, notConfirmed)
	}
	if why := s.LateDriver(owner); why != "" && !slices.ContainsFunc(out.Warnings, rebootWithheld.is) {
		out.State, out.Reason = structs.StateBlocked, "not started again yet, since "+why // after a reboot or a revival
		out.warn(driverLate, why)
	}
	s.noteNoProcess(&out, t)
	s.warnings(&out, t, token, queries)
	return out
}

// noteNoProcess is for a task that died with the machine. Nomad says nothing of it while
// its allocation waits for an identity or a token, so its last word may be "running".
func (s *snapshot) noteNoProcess(out *Task, t *allocrunner.Task) {
	if !t.Started || t.Fate == allocrunner.Lives {
		return
	}
	out.RunState = "pending"
	if !t.Policy.StaleOK || slices.ContainsFunc(out.Warnings, rebootWithheld.is) {
		return
	}
	if from, cause := s.loginFails(ownerOf(*out), t); cause != "" {
		if !slices.Contains(out.Causes, from) {
			out.Causes = append(out.Causes, from)
		}
		out.State, out.Reason = structs.StateBlocked, "not running, and cannot start since its Vault login fails: "+cause
		return
	}
	all := s.gaps(ownerOf(*out), t, s.labels(servicecache.Owner{}))
	lacks := all.of(s.isDown)
	if len(lacks) == 0 || out.State == structs.StateDenied {
		return
	}
	var since []string
	for _, m := range s.Monitors {
		if from := s.sources[m.String()]; from.Down() && slices.ContainsFunc(all, func(g gap) bool { return g.from == m.ID }) {
			if since = append(since, s.since(from, query.Outage{})); !slices.Contains(out.Causes, m.ID) {
				out.Causes = append(out.Causes, m.ID)
			}
		}
	}
	out.State = structs.StateBlocked
	out.Reason = strings.Join(since, ", ") + "; not running, and cannot start since nothing is cached for " + strings.Join(lacks, ", ")
}

// loginFails returns why a Vault that is not down gives a task no token to start with.
func (s *snapshot) loginFails(owner servicecache.Owner, t *allocrunner.Task) (from upstream.ID, cause string) {
	if t.Vault == nil || s.Keepers[t.Vault.Cluster] == nil {
		return upstream.ID{}, ""
	}
	keeper := s.Keepers[t.Vault.Cluster]
	if s.isDown(keeper.Monitor.ID) {
		return upstream.ID{}, ""
	}
	return keeper.Monitor.ID, keeper.LoginFails(owner)
}

// notConfirmed is why a task gets nothing from the cache, however often the agent has started since.
const notConfirmed = "stale_reboot is not set"

// implied returns what a task depends on without our having an answer for it:
// it is at its first render, or it is not protected, or the cache was emptied.
func (s *snapshot) implied(a *allocrunner.Alloc, t *allocrunner.Task, known []need) (queries []need) {
	for _, from := range s.sources {
		uses := from.Name == "default" && t.Templates.Asks(from.Kind)
		if from.Kind == structs.KindConsul && !t.Started {
			uses = uses || slices.Contains(a.ConsulLogins, from.Name)
		}
		if from.Kind == structs.KindVault {
			uses = t.Vault != nil && t.Vault.Cluster == from.Name
		}
		switch {
		case !uses || !from.Down() || slices.ContainsFunc(known, func(q need) bool { return q.source == from }):
		case t.Started:
			queries = append(queries, need{source: from, Query: gate.Query{Status: query.Status{State: structs.StateStale, Age: s.Clock.Since(from.Healthy)}}})
		case !t.Poststop || a.Stopping || !slices.ContainsFunc(a.Tasks, func(main allocrunner.Task) bool { return !main.Poststop && !main.Dead() }):
			queries = append(queries, need{source: from, Query: gate.Query{Status: query.Status{State: structs.StateBlocked}}})
		}
	}
	return queries
}

func (s *snapshot) include(out *Task, t *allocrunner.Task, q need) {
	out.State = Worse(out.State, q.State)
	out.AgeSeconds = max(out.AgeSeconds, seconds(q.Age))
	if q.State != structs.StateFresh && !slices.Contains(out.Causes, q.source.ID) {
		out.Causes = append(out.Causes, q.source.ID)
	}

	expired := q.Expires != 0 && q.Expires <= s.now
	if expired && q.Label != tokenLabel {
		out.warn(leaseExpired, withoutData(t.Templates.Describe(q.Label)))
	}
	if s.depth != everyQuery || q.Label.Func == "" {
		return
	}
	shown := structs.Query{
		Kind: q.source.Kind, Name: q.source.Name, Query: t.Templates.Describe(q.Label), Shared: q.shared, Cause: q.Outage.Cause,
		State: q.State, AgeSeconds: seconds(q.Age), RemainingSeconds: q.remaining(), CredentialExpired: expired,
	}
	entry, _ := s.Cache.Get(q.Key)
	shown.SiteChanged, shown.SiteHidden = s.Merged(q.Key)
	shown.Filtered, shown.Overridden, shown.ChangeWaits = entry.Filtered, q.Overridden, q.ChangeWaits
	if q.Expires != 0 {
		shown.ExpiresAt = s.Clock.Wall(q.Expires)
	}
	out.Queries = append(out.Queries, shown)
}

func (s *snapshot) warnings(out *Task, t *allocrunner.Task, token tokens.Token, needs []need) {
	switch {
	case out.State == structs.StateDenied:
		out.warn(taskDenied, out.Reason)
	case out.State != structs.StateBlocked || slices.ContainsFunc(out.Warnings, rebootWithheld.is):
	case !t.Started:
		out.warn(firstStartBlocked, out.Reason)
	case t.Runs():
		out.warn(renderBlocked, out.Reason)
	default:
		out.warn(restartBlocked, out.Reason)
	}
	if slices.ContainsFunc(needs, func(q need) bool { return q.Label == tokenLabel && q.Expires != 0 && q.Expires <= s.now }) {
		if slices.ContainsFunc(out.losses, func(l loss) bool { return l.cause == structs.CauseToken && !l.minor }) {
			out.warn(tokenExpired)
		} else {
			out.warn(idleTokenExpired)
		}
	}
	// A restored template that waits keeps Nomad from noticing its task's exit.
	if i := slices.IndexFunc(needs, func(q need) bool { return q.holdsRestore(t) }); i >= 0 && t.Runs() {
		out.warn(unsupervised, s.whyHeld(t, needs[i]))
	}
	for _, complaint := range t.Complaints {
		out.warn(badMeta, complaint)
	}
	if s.overLimit(ownerOf(*out)) {
		out.warn(taskLimit)
	}
	switch {
	case token.Phase != tokens.Dead || !t.Vault.GivesToken:
	case s.Keepers[t.Vault.Cluster].Habits().Kills:
		out.warn(tokenStranded)
	case token.Proven && !token.Local: // with a lease of ours, Nomad is back within seconds
		out.warn(tokenNotTaken)
	}
	if t.Policy.StaleOK && !s.Node.StaleOK && t.Shares() && t.Templates.Asks(structs.KindConsul) {
		out.warn(consulUnprotected)
	}
}

// holdsRestore reports whether a template has been waiting for the query since the agent
// started. A query with no answer may instead be new to a template that has rendered,
// unless every render makes it.
func (q need) holdsRestore(t *allocrunner.Task) bool {
	return q.Held && !q.Given && (q.Answered || q.Label.Func == "" || t.Templates.AlwaysAsks(q.Label))
}

// whyHeld names the tasks for whose sake a shared query is not served.
func (s *snapshot) whyHeld(t *allocrunner.Task, q need) string {
	if q.Label.Func == "" {
		return "its templates"
	}
	var others []string
	if q.shared {
		for _, other := range s.Tasks.Doubters(q.Label) {
			others = append(others, fmt.Sprintf("task %q of allocation %.8s", other.Name, other.AllocID))
		}
	}
	if len(others) > 0 {
		return fmt.Sprintf("%s, which %s could be asking for its start", t.Templates.Describe(q.Label), list(others))
	}
	return t.Templates.Describe(q.Label)
}

func (r *Reader) overLimit(owner servicecache.Owner) (over bool) {
	r.Cache.Each(owner, func(e servicecache.Entry) { over = over || e.TooLarge })
	return over
}
