package migrate

import (
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
)

// oldToken is a Vault token as format 1 had it, with a flag for each phase.
type oldToken struct {
	Owner        servicecache.Owner
	Value        string
	WaitingSince clock.Instant
	Login        string // namespace, path and role, a line each
	TTL          time.Duration
	Namespace    string
	Renewable    bool
	Granted      time.Duration
	Expires      clock.Instant
	Purged       bool

	Missed, Dead, Stranded, Untold bool
}

func (s Store) vaultTokens(cluster string) {
	old := durable.NewTable[oldToken](s.File, durable.OldVaultTokens.Of(cluster))
	for row, o := range old.All() {
		durable.NewTable[tokens.Token](s.File, durable.VaultTokens.Of(cluster)).Set(row, o.token())
		old.Delete(row)
	}
}

func (o oldToken) token() tokens.Token {
	t := tokens.Token{
		Owner: o.Owner, Grant: tokens.Grant{Value: o.Value, TTL: o.TTL, Renewable: o.Renewable, Granted: o.Granted, Expires: o.Expires},
		RenewedIn: o.Namespace, WaitingSince: o.WaitingSince, MetOutage: o.WaitingSince != 0, Purged: o.Purged,
	}
	if login := strings.SplitN(o.Login, "\n", 3); len(login) == 3 {
		t.Login = tokens.Login{Namespace: login[0], Path: login[1], Role: login[2]}
	}
	if o.Purged {
		t.Value = ""
	}
	switch waits := o.WaitingSince != 0; {
	case o.Dead || o.Stranded:
		t.Phase = tokens.Dead
	case waits && (o.Missed || o.Untold):
		t.Phase = tokens.Missed
	case waits:
		t.Phase = tokens.Waiting
	case o.Untold:
		t.Phase = tokens.Untold
	}
	return t
}
