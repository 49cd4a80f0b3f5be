// Package tokens carries tasks' Vault tokens through an outage, and takes
// them back to Vault afterwards without a herd.
//
// A token whose renewal or read could not reach Vault starts waiting. While it
// waits, Nomad is told that it was renewed, and its leases are left as they are.
// When Vault is back, each waiting token that needs a renewal gets a turn. A live one is renewed and
// carries on. A dead one stays on the cache until its task can log in again;
// then Nomad gets Vault's refusal, and restarts the task once.
package tokens

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Identities can supply what a login needs.
type Identities interface {
	CanLogIn(task servicecache.Owner, cluster string) bool
}

// Config is what a Keeper is made from.
type Config struct {
	Monitor    *upstream.Monitor
	Gate       *gate.Gate
	Tasks      *allocrunner.Registry
	Cache      *servicecache.Cache
	Identities Identities
	// Patience is how long a new allocation waits for Vault; zero is for ever.
	Patience time.Duration
	// Stopping ends when Nomad has been told to stop.
	Stopping context.Context
	File     *durable.File
	Clock    *clock.Clock
}

// Keeper keeps the tokens of one Vault cluster. It is safe for concurrent use.
type Keeper struct {
	Config
	table   *durable.Table[stored]
	started clock.Instant
	changed wait.Signal
	chance  func() float64 // this node's jitter

	mu          sync.Mutex
	heard       map[servicecache.Owner]bool // renewed or logged in since the agent started
	replayed    map[servicecache.Owner]bool
	firstWaited map[string]clock.Instant // by new allocation
	nextRestart clock.Instant
}

// New returns a Keeper, and has Vault's recovery last until its tokens are back.
func New(config Config) *Keeper {
	k := &Keeper{
		Config:      config,
		table:       durable.NewTable[stored](config.File, durable.VaultTokens.Of(config.Monitor.Name)),
		started:     config.Clock.Now(),
		chance:      rand.Float64,
		heard:       map[servicecache.Owner]bool{},
		replayed:    map[servicecache.Owner]bool{},
		firstWaited: map[string]clock.Instant{},
	}
	k.Monitor.Busy = k.busy
	k.Tasks.OnRetire(k.prune)
	return k
}

func (k *Keeper) prune() {
	k.table.Keep(func(_ string, t stored) bool { return k.Tasks.Protects(t.Owner) })
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, owners := range []map[servicecache.Owner]bool{k.heard, k.replayed} {
		for owner := range owners {
			if k.Tasks.Alloc(owner.AllocID).Task(owner.Task) == nil {
				delete(owners, owner)
			}
		}
	}
	for id := range k.firstWaited {
		if a := k.Tasks.Alloc(id); a == nil || a.Ended {
			delete(k.firstWaited, id)
		}
	}
}

func row(owner servicecache.Owner) string { return owner.AllocID + "/" + owner.Task }

// Token returns a task's present token.
func (k *Keeper) Token(owner servicecache.Owner) (Token, bool) {
	s, ok := k.table.Get(row(owner))
	return s.token(), ok
}

func (k *Keeper) all() (tokens []Token) {
	for _, s := range k.table.All() {
		tokens = append(tokens, s.token())
	}
	return tokens
}

// Cluster is the name of the Vault that the tokens are for.
func (k *Keeper) Cluster() string { return k.Monitor.Name }

// Keeps reports whether a task's token is known.
func (k *Keeper) Keeps(owner servicecache.Owner) bool {
	_, ok := k.Token(owner)
	return ok
}

// Adopt records a token whose login we did not see.
func (k *Keeper) Adopt(owner servicecache.Owner, value string) {
	k.LoggedIn(Token{Owner: owner, Value: value, Renewable: true})
}

// LoggedIn records a task's new token, durably.
func (k *Keeper) LoggedIn(t Token) {
	k.Tasks.Grant(t.Owner, allocrunner.NewCredential(structs.KindVault, t.Value))
	if k.Tasks.Protects(t.Owner) {
		if t.TTL > 0 {
			t.Granted, t.Expires = t.TTL, k.Clock.Now().Add(t.TTL)
		}
		k.mu.Lock()
		old, _ := k.Token(t.Owner)
		t.ReplacedDead = old.IsDead() || k.expired(old)
		k.table.Set(row(t.Owner), t.stored())
		k.mu.Unlock()
		k.changed.Broadcast()
	}
	k.table.Sync()
}

// edit changes a token, if it is still its task's present one. Only a change of
// state that a restart must know of is worth a write of its own.
func (k *Keeper) edit(owner servicecache.Owner, value string, change func(*Token)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	old, ok := k.Token(owner)
	if !ok || old.Value != value {
		return
	}
	t := old
	switch change(&t); {
	case t.WaitingSince != old.WaitingSince || t.IsDead() != old.IsDead() || t.Purged != old.Purged || t.State == Missed && old.State == Waiting:
		k.table.Set(row(owner), t.stored())
		k.changed.Broadcast()
	case t != old:
		k.table.SetLater(row(owner), t.stored())
	}
}

// Deferred returns since when a token has waited for its turn, or zero. A read
// during an outage makes the token wait. So does one under an expired token
// before its first renewal, which from Nomad 2.0.5 comes after the templates.
func (k *Keeper) Deferred(owner servicecache.Owner, value string) (since clock.Instant, changed <-chan struct{}) {
	changed = k.changed.Next()
	view := k.Monitor.View()
	t, ok := k.Token(owner)
	if !ok || t.Value != value {
		return 0, changed
	}
	if t.State < Waiting && (view.Down() || k.renews(t) && k.expired(t) && (!k.canLogIn(t) || !k.wasHeard(owner))) {
		k.edit(owner, value, func(t *Token) { t.wait(Waiting, view.Healthy) })
		return view.Healthy, k.changed.Next()
	}
	return t.WaitingSince, changed
}

// Lapsed reports whether Vault would refuse a task's token.
func (k *Keeper) Lapsed(owner servicecache.Owner) bool {
	t, _ := k.Token(owner)
	return t.IsDead() || k.expired(t)
}

// Outlived reports whether a task's token has expired, and is one that Nomad replaces.
func (k *Keeper) Outlived(owner servicecache.Owner) bool {
	t, _ := k.Token(owner)
	return k.expired(t) && k.renews(t)
}

func (k *Keeper) expired(t Token) bool { return t.Expires != 0 && t.Expires <= k.Clock.Now() }

func (k *Keeper) wasHeard(owner servicecache.Owner) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.heard[owner]
}

func (k *Keeper) canLogIn(t Token) bool { return k.Identities.CanLogIn(t.Owner, k.Monitor.Name) }

// renews reports whether Nomad renews the token. If not, nothing would ever
// prompt a new login, so there is no use in waiting for one.
func (k *Keeper) renews(t Token) bool {
	task := k.Tasks.Alloc(t.Owner.AllocID).Task(t.Owner.Task)
	return t.Renewable && task != nil && task.Vault != nil && !task.Vault.AllowTokenExpiration
}
