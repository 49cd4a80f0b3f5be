package status

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// A loss is what a task pays if one upstream goes now, or stays away. This file
// alone works out when: the forecast, Time Left, the metrics and the fleet read it.
type loss struct {
	*harm
	subject string
	from    upstream.ID // zero if it needs no outage
	in      time.Duration
	// begun says that its outage is real, so that the time is running out.
	begun bool
	// boot says that it needs a power cut too.
	boot bool
	// life is the time in full: of a new credential, a limit, or Nomad's retries.
	life time.Duration
}

func soonestFirst(a, b loss) int {
	return cmp.Or(cmp.Compare(a.in, b.in), cmp.Compare(a.cause, b.cause), cmp.Compare(a.subject, b.subject), cmp.Compare(a.from.String(), b.from.String()))
}

// text says what happens, or what has happened if the time has run out.
func (l loss) text() string {
	if l.in < time.Second && l.past != "" && (l.begun || l.credential()) {
		return strings.Replace(l.past, "%s", withoutData(l.subject), 1)
	}
	return strings.Replace(l.message, "%s", withoutData(l.subject), 1)
}

// withoutData drops the dots that stand for the data of a write to Vault, which would
// break up a sentence.
func withoutData(query string) string { return strings.TrimSuffix(query, " ...") }

func (l loss) credential() bool {
	return l.cause == structs.CauseLease || l.cause == structs.CauseCertificate || l.cause == structs.CauseToken
}

// losses returns those of a task that has not ended, soonest first.
func (s *snapshot) losses(a *allocrunner.Alloc, t *allocrunner.Task, token tokens.Token, needs []need) (all []loss) {
	if a.Stopping {
		return nil
	}
	all = append(s.disconnectLosses(a), s.credentialLosses(t, token, needs)...)
	for _, from := range s.used(t, needs) {
		if l, found := s.templateLoss(t, from, needs); found {
			all = append(all, l)
		}
	}
	for i := range all {
		all[i].in = max(all[i].in, 0)
	}
	slices.SortFunc(all, soonestFirst)
	return all
}

// disconnectLosses count from when we last heard from the servers. The servers start
// counting only when they miss a heartbeat, so the real loss comes a little later.
func (s *snapshot) disconnectLosses(a *allocrunner.Alloc) []loss {
	servers := s.sources[upstream.Servers.String()]
	after := func(h *harm, limit time.Duration) loss {
		return loss{harm: h, subject: plaintext.Duration(limit), from: servers.ID, in: limit - s.awayFor(servers), begun: servers.Down(), life: limit}
	}
	all := []loss{after(givenUp, a.LostAfter)}
	if a.LostAfter == 0 {
		all[0].harm = neverKept
	}
	if a.StopAfter != 0 {
		all = append(all, after(stopsItself, a.StopAfter))
	}
	return all
}

func (s *snapshot) awayFor(from *source) time.Duration {
	if !from.Down() {
		return 0
	}
	return s.Clock.Since(from.Healthy)
}

func (s *snapshot) credentialLosses(t *allocrunner.Task, token tokens.Token, needs []need) (all []loss) {
	ending := func(h *harm, q need, life time.Duration) loss {
		return loss{harm: h, from: q.source.ID, in: q.Expires.Sub(s.now), begun: q.State != structs.StateFresh, life: life}
	}
	var held need // the token, if its end is known
	if i := slices.IndexFunc(needs, func(q need) bool { return q.Label == tokenLabel }); i >= 0 {
		held = needs[i]
	}
	leased := false
	for _, q := range needs {
		if q.Expires == 0 || q.Label == tokenLabel {
			continue
		}
		entry, _ := s.Cache.Get(q.Key)
		l := ending(certificateEnds, q, entry.Poll)
		if entry.Lease != "" {
			// A certificate may have a lease too, and Vault revokes it with that.
			if !entry.Certificate {
				l.harm = leaseEnds
			}
			if leased = true; held.Expires != 0 && held.Expires < q.Expires {
				l = ending(leaseEndsWithToken, held, entry.Poll)
			}
		}
		l.subject = t.Templates.Describe(q.Label)
		all = append(all, l)
	}
	if held.Expires != 0 {
		if h := s.tokenHarm(t, token, leased); h != nil {
			l := ending(h, held, cmp.Or(token.TTL, token.Granted))
			if l.subject = tokenLabel.Func; token.Phase == tokens.Dead && h != tokenTakesLeases {
				l.in = 0 // a login of ours does not help the process
			}
			all = append(all, l)
		}
	}
	return all
}

// tokenHarm is nil if the token's end costs nothing, since we log in again for the
// templates. Whether a process uses its token cannot be seen. It is taken to if
// nothing else explains the task's vault block.
func (s *snapshot) tokenHarm(t *allocrunner.Task, token tokens.Token, leased bool) *harm {
	switch {
	case !token.Renewable || t.Vault.AllowTokenExpiration:
		return nil // it ends with or without an outage
	case leased:
		return tokenTakesLeases
	case t.Vault.GivesToken && !t.Templates.Opaque && !t.Templates.Asks(structs.KindVault):
		return tokenInUseEnds
	case t.Vault.ChangeMode == "noop":
		return nil
	case s.Keepers[t.Vault.Cluster].Habits().Kills:
		if t.Vault.GivesToken {
			return tokenStaysDead
		}
	case t.Vault.ChangeMode == "restart":
		return tokenRestarts
	}
	return nil
}

// used returns the upstreams that a task depends on. One that is not relayed has no View.
func (s *snapshot) used(t *allocrunner.Task, needs []need) (used []*source) {
	for _, q := range needs {
		if !slices.Contains(used, q.source) {
			used = append(used, q.source)
		}
	}
	for _, kind := range []structs.Kind{structs.KindNomad, structs.KindConsul, structs.KindVault} {
		id := upstream.ID{Kind: kind, Name: "default"}
		// We see no query of a task that is not protected, and a template from a file may ask anything.
		uses := t.Templates.Asks(kind) || t.Templates.Opaque && !t.Policy.StaleOK && s.sources[id.String()] != nil && !s.sources[id.String()].absent
		if kind == structs.KindVault && t.Vault != nil {
			uses, id.Name = true, t.Vault.Cluster
		}
		if uses && !slices.ContainsFunc(used, func(from *source) bool { return from.Kind == kind }) {
			used = append(used, cmp.Or(s.sources[id.String()], &source{ID: id}))
		}
	}
	slices.SortFunc(used, func(a, b *source) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name)) })
	return used
}

// templateLoss is what becomes of a task's templates without one upstream.
func (s *snapshot) templateLoss(t *allocrunner.Task, from *source, needs []need) (_ loss, found bool) {
	l, age := loss{from: from.ID, begun: from.Down()}, s.awayFor(from)
	// Only a template's answers have a stale limit. A task's token has none.
	reads := t.Templates.Asks(from.Kind)
	for _, q := range needs {
		if q.source != from || q.Label == tokenLabel {
			continue
		}
		if reads = true; q.ages() {
			l.begun, age = true, max(age, q.Age)
		}
	}
	switch limit, relayed := s.limitOf(t, from.Kind), s.sources[from.String()] != nil; {
	case !t.Started:
		l.harm, l.begun = firstRenderWaits, false // it has no time to run out of
		return l, !t.Poststop
	case !relayed || !s.protects(t, from.Kind):
		if l.harm = retriesRunOut; !relayed {
			l.harm, l.subject = notRelayed, string(from.Kind)
		}
		// Nomad retries the renewal of a token for ever, so only a template can fail the task.
		window, ends := s.Retries[from.Kind].Window(0)
		l.in, l.life = window-age, window
		return l, ends && (t.Templates.Opaque || t.Templates.Asks(from.Kind))
	default:
		if l.harm, l.in = limitPasses, limit-age; t.Policy.Exit {
			l.harm = limitFails
		}
		l.life = limit
		return l, reads && limit != 0
	}
}

// Consul queries with no token of their own follow the node's policy, not the task's.
func (r *Reader) protects(t *allocrunner.Task, kind structs.Kind) bool {
	return t.Policy.StaleOK && (r.Node.StaleOK || kind != structs.KindConsul || !t.Shares())
}

func (r *Reader) limitOf(t *allocrunner.Task, kind structs.Kind) time.Duration {
	if kind == structs.KindConsul && t.Shares() {
		return r.Node.Limit
	}
	return t.Policy.Limit
}

// noteLosses fills in what a task's status says of its losses.
func (t *Task) noteLosses(losses []loss) {
	t.losses = losses
	for _, l := range slices.Backward(losses) {
		if l.minor {
			continue
		}
		if l.begun {
			t.TimeLeftSeconds, t.TimeLeftCause = new(seconds(l.in)), l.cause
		}
		if l.begun && l.cause == structs.CauseStaleLimit {
			t.RemainingSeconds = new(seconds(l.in))
		}
		if l.credential() {
			t.CredentialSeconds, t.Credential, t.CredentialCause, t.CredentialAtRisk = new(seconds(l.in)), l.subject, l.cause, l.begun
		}
	}
}
