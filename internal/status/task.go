package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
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

	token := s.tokenOf(owner, t)
	queries, full := s.queriesOf(owner, t.Policy, token)
	queries = append(queries, s.shared.of(t)...)
	if token != nil {
		queries = append(queries, s.tokenQuery(token))
	}
	queries = append(queries, s.implied(a, t, queries)...)
	for _, q := range queries {
		s.include(&out, t, q)
	}
	slices.SortFunc(out.Queries, func(a, b structs.Query) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Query, b.Query))
	})
	slices.SortFunc(out.Causes, func(a, b upstream.ID) int { return cmp.Compare(a.String(), b.String()) })
	out.Reason = s.reason(&out, t, queries)
	if t.Problem != "" && (servers.Down() || out.State != structs.StateFresh) {
		out.Problem, out.Reason = t.Problem, strings.TrimPrefix(out.Reason+". Not running ("+t.Problem+")", ". ")
		out.warn(notRunning, t.Problem)
	}

	// Nomad calls a task pending again when it finds it dead after a reboot.
	if why, unstarted := s.Withheld(); why != "" && t.Started && (unstarted || t.State == "pending") && servers.Down() {
		out.State, out.Reason = structs.StateBlocked, s.since(servers, gate.Trouble{})+"; not started again after a reboot, since "+why
		if !slices.Contains(out.Causes, servers.ID) {
			out.Causes = append(out.Causes, servers.ID)
		}
		out.warn(rebootWithheld, why)
	}
	if t.Started && slices.ContainsFunc(queries, func(q query) bool { return s.neverDelivered(owner, q) }) {
		out.warn(unsupervised)
	}
	s.warnings(&out, t, token, full)
	return out
}

// neverDelivered reports whether a restored template waits for an answer that is
// past the limit. What is held may be a step before the query, such as a token check.
func (s *snapshot) neverDelivered(owner servicecache.Owner, q query) bool {
	if q.shared {
		owner = servicecache.Owner{}
	}
	return q.state == structs.StateExpired && !q.delivered && len(s.blocked[owner]) > 0
}

// implied returns what a task depends on without our having an answer for it:
// it is at its first render, or it is not protected, or the cache was emptied.
func (s *snapshot) implied(a *allocrunner.Alloc, t *allocrunner.Task, known []query) (queries []query) {
	for _, from := range s.sources {
		uses := from.Name == "default" && t.Templates.Asks(from.Kind)
		if from.Kind == structs.KindConsul && !t.Started {
			uses = uses || slices.Contains(a.ConsulLogins, from.Name)
		}
		if from.Kind == structs.KindVault {
			uses = t.Vault != nil && t.Vault.Cluster == from.Name
		}
		switch {
		case !uses || !from.Down() || slices.ContainsFunc(known, func(q query) bool { return q.source == from }):
		case t.Started:
			queries = append(queries, query{source: from, state: structs.StateStale, age: s.now.Sub(from.Healthy)})
		case !t.Poststop || a.Stopping:
			queries = append(queries, query{source: from, state: structs.StateBlocked})
		}
	}
	return queries
}

func (s *snapshot) include(out *Task, t *allocrunner.Task, q query) {
	out.State = Worse(out.State, q.state)
	out.AgeSeconds = max(out.AgeSeconds, seconds(q.age))
	if left := q.remaining(); left != nil && (out.RemainingSeconds == nil || *left < *out.RemainingSeconds) {
		out.RemainingSeconds = left
	}
	if q.state != structs.StateFresh && !slices.Contains(out.Causes, q.source.ID) {
		out.Causes = append(out.Causes, q.source.ID)
	}

	if q.expires != 0 {
		left, name := seconds(max(q.expires.Sub(s.now), 0)), t.Templates.Describe(q.label)
		if first := out.CredentialSeconds; first == nil || left < *first || left == *first && name < out.Credential {
			out.CredentialSeconds, out.Credential, out.CredentialAtRisk = &left, name, q.state != structs.StateFresh
		}
	}
	expired := q.expires != 0 && q.expires <= s.now
	if expired && q.label == tokenLabel {
		out.warn(tokenExpired)
	} else if expired {
		out.warn(leaseExpired, t.Templates.Describe(q.label))
	}
	if !s.withQueries || q.label.Func == "" {
		return
	}
	shown := structs.Query{
		Kind: q.source.Kind, Name: q.source.Name, Query: t.Templates.Describe(q.label), Shared: q.shared, Cause: q.trouble.Cause,
		State: q.state, AgeSeconds: seconds(q.age), RemainingSeconds: q.remaining(), CredentialExpired: expired,
		SiteChanged: q.changed, SiteHidden: q.hidden,
	}
	if q.expires != 0 {
		shown.ExpiresAt = s.Clock.Wall(q.expires)
	}
	out.Queries = append(out.Queries, shown)
}

// reason says, for each cause, since when and with what effect.
func (s *snapshot) reason(out *Task, t *allocrunner.Task, queries []query) string {
	var sentences []string
	for _, id := range out.Causes {
		from, worst, served := s.sources[id.String()], structs.StateFresh, 0
		var trouble gate.Trouble
		for _, q := range queries {
			if q.source == from {
				worst, trouble = Worse(worst, q.state), earlier(trouble, q.trouble)
				if q.cached && q.state == structs.StateStale {
					served += 1 + q.alike
				}
			}
		}
		effect := "running on its last render"
		switch {
		case !t.Started:
			effect = "waiting to start"
		case worst == structs.StateBlocked:
			effect = "waiting, with no usable answer in the cache"
		case worst == structs.StateExpired:
			effect = "cached answers are past the limit, and no longer served"
		case served > 0:
			effect = count(served, id.Kind) + " served from cache"
		case !t.Policy.StaleOK || id.Kind == structs.KindConsul && t.Shares() && !s.Node.StaleOK:
			effect = "not protected, so it fails when Nomad's retries run out"
		case id.Kind == structs.KindVault:
			effect = "token renewed locally"
		}
		sentences = append(sentences, s.since(from, trouble)+"; "+effect)
	}
	return strings.Join(sentences, ". ")
}

func count(n int, kind structs.Kind) string {
	noun := "answer"
	if kind == structs.KindVault {
		noun = "secret"
	}
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func (s *snapshot) warnings(out *Task, t *allocrunner.Task, token *tokenState, full bool) {
	for _, complaint := range t.Complaints {
		out.warn(badMeta, complaint)
	}
	if full {
		out.warn(taskLimit)
	}
	if token != nil && token.State == tokens.Stranded {
		out.warn(tokenStranded)
	}
	if t.Policy.StaleOK && !s.Node.StaleOK && t.Shares() && t.Templates.Asks(structs.KindConsul) {
		out.warn(consulUnprotected)
	}
}
