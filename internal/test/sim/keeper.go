package sim

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
)

// keptToken is a task's token in the model of the keeper.
type keptToken struct {
	tokens.Token
	task     *task
	timer    *timer
	renewals []*call
}

func (s *sim) keptFor(name string) *keptToken {
	if i := slices.IndexFunc(s.agent.kept, func(k *keptToken) bool { return k.task.name == name }); i >= 0 {
		return s.agent.kept[i]
	}
	return nil
}

func (s *sim) loadTokens() {
	for _, t := range s.ours.tasks {
		if stored, ok := s.disk.tokens[t.name]; ok {
			stored.Run = tokens.Run{}
			s.agent.kept = append(s.agent.kept, &keptToken{Token: stored, task: t})
		}
	}
}

func (s *sim) tokenWorld(k *keptToken) tokens.World {
	a := &s.agent
	return tokens.World{
		Now: s.clock(), Gaps: s.disk.gaps, Healthy: s.healthy(), Down: a.down, Recovering: !a.down && !a.up, Settled: a.up,
		MayExpire: s.with(MayExpire), Exit: s.with(Exit), Replaces: !s.with(Kills),
		CanLogIn: !s.upstream.serversAway,
	}
}

func (s *sim) tokenInUse(k *keptToken) string {
	if k.UsesSpare(s.tokenWorld(k)) {
		return k.Spare.Value
	}
	return k.Value
}

// stepToken tells a token of an event, and does what follows. It returns what is for
// the caller to do: a Tell, or a Renew.
func (s *sim) stepToken(k *keptToken, e tokens.Event) (forCaller tokens.Action) {
	if s.keptFor(k.task.name) != k {
		return nil
	}
	old, w := k.Token, s.tokenWorld(k)
	var actions []tokens.Action
	k.Token, actions = tokens.Step(old, w, e)
	k.timer.stop()
	for _, action := range actions {
		switch a := action.(type) {
		case tokens.Tell, tokens.Renew:
			forCaller = a
		case tokens.SendLogin:
			s.logInOurselves(k)
		case tokens.Revoke:
			s.upstream.token(a.Value).revoked = true
		case tokens.Rebuild:
			s.inAgent(0, func() { s.rebuilt(k.task) })
		case tokens.WakeAt:
			k.timer = s.inAgent(a.At.Sub(w.Now), func() { s.stepToken(k, tokens.Tick{}) })
		}
	}
	if k.Value != old.Value || k.Spare.Value != old.Spare.Value || k.WaitingSince != old.WaitingSince || k.Phase != old.Phase && k.Phase >= tokens.Missed {
		s.checkpoint()
	}
	if k.Use(w) != old.Use(w) || k.Phase != old.Phase || e == (tokens.Tick{}) && old.HandingOver == w.Now {
		s.wakeAll()
	}
	if !w.Down && s.agent.epoch > 0 && k.Needs(w) != tokens.Nothing {
		s.inAgent(fastDelay, func() { s.takeTurn(k) })
	}
	return forCaller
}

func (s *sim) takeTurn(k *keptToken) {
	if renew, ok := s.stepToken(k, tokens.Turn{}).(tokens.Renew); ok {
		s.renew(k, renew.Grant.Value, func(e tokens.Renewed) {
			e.InTurn = true
			s.stepToken(k, e)
		})
	}
}

func (s *sim) logInOurselves(k *keptToken) {
	s.judge(MeantToEnd, !s.with(Batch) && !s.with(MayExpire), "a new login for %s, whose token was meant to end", k.task.name)
	s.agent.calls = append(s.agent.calls, s.sendLogin(k.task.name, func(e tokens.LoginEnded) {
		if e.Outcome == tokens.Granted && s.keptFor(k.task.name) == k {
			s.upstream.token(e.Grant.Value).owed = true
			s.tell("Holdover logs in for %s", k.task.name)
		}
		s.stepToken(k, e)
	}))
}

func (s *sim) renew(k *keptToken, value string, done func(tokens.Renewed)) {
	c := s.sendRenewal(value, done)
	k.renewals, s.agent.calls = append(k.renewals, c), append(s.agent.calls, c)
	if s.agent.down {
		s.inAgent(time.Second, func() { s.abort(c) })
	}
}

// abortRenewals stops waiting for a Vault that is down.
func (s *sim) abortRenewals() {
	for _, k := range s.agent.kept {
		renewals := k.renewals
		k.renewals = nil
		for _, c := range renewals {
			s.abort(c)
		}
	}
}

// checkToken finds out whether a query was refused for its token's sake.
func (s *sim) checkToken(k *keptToken, value string, done func(fine bool)) {
	switch w := s.tokenWorld(k); {
	case !k.Renews(w) || w.Exit && k.Left(w) > 0:
		done(true)
	case value != k.Spare.Value && (value != k.Value || k.Phase == tokens.Dead):
		done(false)
	default:
		s.renew(k, value, func(e tokens.Renewed) {
			e.Trusted = e.Outcome > tokens.Granted && s.trusted()
			s.stepToken(k, e)
			done(e.Outcome != tokens.NoAnswer && e.Outcome != tokens.Refused)
		})
	}
}

// nomadRenews is Nomad's loop for the token that a task has now.
func (s *sim) nomadRenews(t *task) {
	k, value := s.keptFor(t.name), t.token
	if k == nil || s.with(MayExpire) {
		return
	}
	hear := func(action tokens.Action, vault tokens.Renewed) {
		tell, _ := action.(tokens.Tell)
		if tell.Refuse || tell == (tokens.Tell{}) && vault.Outcome > tokens.Granted {
			s.nomadHearsOfDeath(k)
			return
		}
		lease := vault.Granted
		if tell != (tokens.Tell{}) {
			lease = tell.Grant.Granted
		}
		s.nomadRenewsAfter(t, max(lease/2, time.Second))
	}
	action := s.stepToken(k, tokens.RenewalAsked{})
	if _, send := action.(tokens.Renew); !send {
		hear(action, tokens.Renewed{})
		return
	}
	s.renew(k, value, func(e tokens.Renewed) {
		e.ForNomad, e.Trusted = true, e.Outcome > tokens.Granted && s.trusted()
		if action := s.stepToken(k, e); action != nil {
			hear(action, e)
		}
	})
}

func (s *sim) nomadRenewsAfter(t *task, d time.Duration) { s.inAgent(d, func() { s.nomadRenews(t) }) }

func (s *sim) nomadHearsOfDeath(k *keptToken) {
	s.checkRefusal(k)
	if s.tell("Nomad hears that %s's token is dead", k.task.name); s.with(Kills) {
		s.failTask(k.task, "its renewal was refused")
		return
	}
	s.nomadLogsIn(k.task)
}

// nomadLogsIn gets a task a token: ours, Vault's, or after a reboot the one that it lost.
// The relay holds a login that Vault does not answer.
func (s *sim) nomadLogsIn(t *task) {
	take := func(g tokens.Grant) {
		t.token, s.upstream.token(g.Value).owed = g.Value, false
		s.nomadRenewsAfter(t, time.Second)
		for _, had := range t.had {
			had.restoreBy = max(had.restoreBy, s.now+2*time.Minute)
		}
		s.buildTemplate(t)
	}
	k := s.keptFor(t.name)
	if k != nil {
		replay := t.died && !t.unconfirmed && s.agent.down && !k.Heard && !k.Replayed
		if tell, ok := s.stepToken(k, tokens.LoginAsked{Replay: replay}).(tokens.Tell); ok {
			take(tell.Grant)
			return
		}
	}
	if s.agent.down {
		s.inAgent(2*time.Second, func() { s.nomadLogsIn(t) })
		return
	}
	s.agent.calls = append(s.agent.calls, s.sendLogin(t.name, func(e tokens.LoginEnded) {
		switch {
		case s.ours.task(t.name) == nil:
		case e.Outcome == tokens.Granted:
			if k == nil {
				k = &keptToken{task: t}
				s.agent.kept = append(s.agent.kept, k)
			}
			s.stepToken(k, tokens.LoggedIn{Grant: e.Grant})
			take(e.Grant)
		case e.Outcome == tokens.Refused && (!t.started || s.with(Exit)):
			s.failTask(t, "its login was refused")
		default:
			s.inAgent(2*time.Second, func() { s.nomadLogsIn(t) })
		}
	}))
}
