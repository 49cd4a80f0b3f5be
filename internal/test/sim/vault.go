package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
)

const tokenTTL = 3 * time.Minute

// vaultToken is a token as Vault knows it.
type vaultToken struct {
	value, task string
	expires     time.Duration
	revoked     bool
	// owed says that the agent got it from a login of its own, and so must use it or give it back.
	owed bool
}

func (s *sim) alive(t *vaultToken) bool { return t != nil && !t.revoked && s.now < t.expires }

func (u *upstream) token(value string) *vaultToken {
	if i := slices.IndexFunc(u.tokens, func(t *vaultToken) bool { return t.value == value }); i >= 0 {
		return u.tokens[i]
	}
	return nil
}

func (s *sim) revokeTokens(task string) {
	for _, t := range s.upstream.tokens {
		t.revoked = t.revoked || t.task == task
	}
}

func (s *sim) sendLogin(task string, done func(tokens.LoginEnded)) *call {
	return s.send(&call{
		irreplaceable: true,
		fail:          func() { done(tokens.LoginEnded{Cause: "no answer"}) },
		serve: func() func() {
			u, ended := &s.upstream, tokens.LoginEnded{Outcome: tokens.Refused, Cause: "no such role"}
			if !u.roleLost {
				t := &vaultToken{value: fmt.Sprint("token", len(u.tokens)+1), task: task, expires: s.now + tokenTTL}
				u.tokens = append(u.tokens, t)
				ended = tokens.LoginEnded{Outcome: tokens.Granted, Grant: tokens.Grant{Value: t.value, TTL: tokenTTL, Renewable: !s.with(Batch)}}
			}
			return func() { done(ended) }
		},
	})
}

func (s *sim) sendRenewal(value string, done func(tokens.Renewed)) *call {
	return s.send(&call{
		fail: func() { done(tokens.Renewed{Value: value}) },
		serve: func() func() {
			renewed := tokens.Renewed{Value: value}
			switch t := s.upstream.token(value); {
			case !s.alive(t):
				renewed.Outcome = tokens.Refused
			case s.with(Batch):
				renewed.Outcome = tokens.NotRenewable
			default:
				t.expires, renewed.Outcome, renewed.Granted = s.now+tokenTTL, tokens.Granted, tokenTTL
			}
			return func() { done(renewed) }
		},
	})
}
