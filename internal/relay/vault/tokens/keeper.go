// Package tokens keeps tasks' Vault tokens from ending them.
//
// While Vault is away, Nomad is told that each token was renewed. When it is back,
// the tokens that need a renewal take turns. For one that has died we log in
// ourselves, and only when that has worked does Nomad hear of the death: it then
// gets our new token, and restarts the task once. A Nomad that would kill the task
// instead never hears of it, and the task's templates use our token.
//
// The rules are in Step, which has no lock, clock or goroutine. The Keeper drives it.
package tokens

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/wait"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Identities can supply what a login needs.
type Identities interface {
	CanLogIn(task servicecache.Owner, cluster string) bool
}

// Habits are how a version of Nomad treats its tasks' tokens.
type Habits struct {
	// Kills: a refused renewal fails the task. Each task also logs in and renews by
	// itself, first 15 s after it is restored, and asks for the default TTL.
	Kills bool
	// Touchy: vault.change_mode is applied on every renewal that succeeds.
	Touchy bool
	// Hasty: a task that restarts for a new token does not wait for its templates.
	Hasty bool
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
	table   *durable.Table[Token]
	started clock.Instant
	changed wait.Signal
	chance  func() float64 // this node's jitter
	habits  atomic.Pointer[Habits]

	mu          sync.Mutex
	tokens      map[servicecache.Owner]Token
	heard       map[servicecache.Owner]bool // of tasks whose token is not kept
	unwanted    []Token                     // to be revoked
	firstWaited map[string]clock.Instant    // by new allocation
	loginFails  map[servicecache.Owner]string
}

// New returns a Keeper, and has Vault's recovery last until its tokens are back.
func New(config Config) *Keeper {
	k := &Keeper{
		Config:  config,
		table:   durable.NewTable[Token](config.File, durable.VaultTokens.Of(config.Monitor.Name)),
		started: config.Clock.Now(), chance: rand.Float64,
		tokens: map[servicecache.Owner]Token{}, heard: map[servicecache.Owner]bool{}, firstWaited: map[string]clock.Instant{},
		loginFails: map[servicecache.Owner]string{},
	}
	for _, t := range k.table.All() {
		t.Run = Run{}
		k.tokens[t.Owner] = t
	}
	k.habits.Store(&Habits{})
	k.Monitor.Busy = k.busy
	k.Gate.SetToken(k.Monitor.ID, k.Use)
	k.Tasks.OnForget(k.forget)
	return k
}

// SetHabits says which Nomad this is.
func (k *Keeper) SetHabits(h Habits) {
	if *k.habits.Swap(&h) != h {
		k.changed.Broadcast()
	}
}

// Habits returns what SetHabits was last told.
func (k *Keeper) Habits() Habits { return *k.habits.Load() }

// forget is the Keeper's allocrunner.Forgetter. A token that is purged stays in
// memory, since its task still uses it and it needs upkeep.
func (k *Keeper) forget(allocID string, why allocrunner.Why) {
	defer k.changed.Broadcast()
	k.mu.Lock()
	defer k.mu.Unlock()
	for owner, t := range k.tokens {
		switch picked := allocrunner.Picks(allocID, owner.AllocID); {
		case !k.Tasks.Protects(owner):
			if t.Spare.Value != "" {
				k.unwanted = append(k.unwanted, Token{Grant: t.Spare, RenewedIn: t.RenewedIn})
			}
			delete(k.tokens, owner)
			k.table.Delete(Row(owner))
		case picked && why == allocrunner.Purged:
			t.Purged = true
			k.save(t)
		case picked && why == allocrunner.Revived:
			t.Heard, t.Replayed = false, false
			k.save(t)
		}
	}
	maps.DeleteFunc(k.heard, func(owner servicecache.Owner, _ bool) bool { return k.task(owner) == nil })
	maps.DeleteFunc(k.loginFails, func(owner servicecache.Owner, _ string) bool { return k.task(owner) == nil })
	maps.DeleteFunc(k.firstWaited, func(id string, _ clock.Instant) bool { a := k.Tasks.Alloc(id); return a == nil || a.Ended })
}

// Row is the name that a task's token is stored under.
func Row(owner servicecache.Owner) string { return owner.AllocID + "/" + owner.Task }

func (k *Keeper) task(owner servicecache.Owner) *allocrunner.Task {
	return k.Tasks.Alloc(owner.AllocID).Task(owner.Task)
}

// Token returns a task's present token.
func (k *Keeper) Token(owner servicecache.Owner) (Token, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	t, ok := k.tokens[owner]
	return t, ok
}

func (k *Keeper) all() []Token {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.tokens))
}

// Cluster is the name of the Vault that the tokens are for.
func (k *Keeper) Cluster() string { return k.Monitor.Name }

// Keeps reports whether a task's token is known.
func (k *Keeper) Keeps(owner servicecache.Owner) bool {
	t, _ := k.Token(owner)
	return t.Value != ""
}

// Adopt records a token whose login we did not see, or whose value was purged.
func (k *Keeper) Adopt(owner servicecache.Owner, value string) {
	k.Tasks.Grant(owner, allocrunner.NewCredential(structs.KindVault, value))
	if k.Tasks.Protects(owner) {
		k.mu.Lock()
		t, known := k.tokens[owner]
		if !known || t.Value != "" {
			t = Token{Owner: owner, Grant: Grant{Renewable: true}}
		}
		t.Value = value
		k.save(t)
		k.mu.Unlock()
		k.changed.Broadcast()
	}
	k.table.Sync()
}

// LoggedIn records the token of Nomad's own login, durably.
func (k *Keeper) LoggedIn(owner servicecache.Owner, e LoggedIn) {
	k.NoteLogin(owner, "")
	k.Tasks.Grant(owner, allocrunner.NewCredential(structs.KindVault, e.Grant.Value))
	if k.Tasks.Protects(owner) {
		k.mu.Lock()
		t := k.tokens[owner]
		t.Owner = owner
		k.tokens[owner] = t
		k.mu.Unlock()
		k.step(owner, e)
	}
	k.table.Sync()
}

// Use is what the gate is told of a task's token.
func (k *Keeper) Use(owner servicecache.Owner) query.Token {
	t, ok := k.Token(owner)
	if !ok {
		return query.Token{}
	}
	return t.Use(k.World(owner))
}

// InUse returns the token to send a task's request with, in place of the one that it came with.
func (k *Keeper) InUse(owner servicecache.Owner, value string) string {
	switch t, _ := k.Token(owner); {
	case t.UsesSpare(k.World(owner)):
		return t.Spare.Value
	case t.Value != "":
		return t.Value
	}
	return value
}

// Saw takes the token that one of a task's templates has asked with.
func (k *Keeper) Saw(owner servicecache.Owner, value string) {
	if t, _ := k.Token(owner); t.HandingOver != 0 && t.Value == value {
		k.step(owner, Seen{})
	}
}

// World gathers what a token depends on, but for what only a Step needs.
func (k *Keeper) World(owner servicecache.Owner) World {
	view, habits := k.Monitor.View(), k.Habits()
	w := World{
		Healthy: view.Healthy, Down: view.Down(), Recovering: view.Recovering(), Touchy: habits.Touchy,
		Settled: view.Up() || view.Recovering() && view.Age() >= upstream.Recovery,
	}
	w.Now, w.Gaps = k.Clock.Read()
	if t := k.task(owner); t != nil && t.Vault != nil {
		w.MayExpire, w.Exit, w.Starting, w.Pending = t.Vault.AllowTokenExpiration, t.Policy.Exit, t.Starting, !t.Runs()
		// Nomad fails a task to which it cannot send a signal.
		w.Replaces = !habits.Kills && (t.Runs() || t.Vault.ChangeMode != "signal")
		w.MayExpire = w.MayExpire || t.Dead()
	}
	return w
}

func (k *Keeper) wholeWorld(t Token) World {
	w := k.World(t.Owner)
	w.CanLogIn = k.Identities.CanLogIn(t.Owner, k.Monitor.Name)
	if t.Phase >= Waiting || w.Down {
		k.Cache.Each(t.Owner, func(e servicecache.Entry) {
			if e.Lease != "" && e.Expires > w.Now && (w.LeaseEnds == 0 || e.Expires < w.LeaseEnds) {
				w.LeaseEnds = e.Expires
			}
		})
	}
	return w
}

// step tells a token of an event. It keeps what is to be revoked for Run, and
// returns the other actions.
func (k *Keeper) step(owner servicecache.Owner, e Event) (actions []Action) {
	t, _ := k.Token(owner)
	t.Owner = owner
	w := k.wholeWorld(t)
	k.mu.Lock()
	old, ok := k.tokens[owner]
	if ok {
		t, actions = Step(old, w, e)
		k.save(t)
	} else if login, _ := e.(LoginEnded); login.Outcome == Granted {
		actions = []Action{Revoke{login.Grant.Value}} // its task has ended meanwhile
	}
	for _, a := range actions {
		if revoke, is := a.(Revoke); is {
			k.unwanted = append(k.unwanted, Token{Grant: Grant{Value: revoke.Value}, RenewedIn: t.RenewedIn})
		}
	}
	k.mu.Unlock()
	if _, tick := e.(Tick); t != old || !tick {
		k.changed.Broadcast()
	}
	if _, tick := e.(Tick); ok && (t.Use(w) != old.Use(w) || t.Phase != old.Phase || tick && t.HandingOver != 0) {
		k.Gate.Wake(owner)
	}
	if _, rebuild := first[Rebuild](actions); rebuild {
		k.Gate.Rebuilt(owner)
	}
	return actions
}

// save is worth a write of its own only for a change that a restart must know of.
func (k *Keeper) save(t Token) {
	k.tokens[t.Owner] = t
	if t.Run = (Run{}); t.Purged {
		t.Value, t.Spare, t.Proven = "", Grant{}, false
	}
	switch old, _ := k.table.Get(Row(t.Owner)); {
	case t.Value != old.Value || t.Spare.Value != old.Spare.Value || t.WaitingSince != old.WaitingSince || t.Purged != old.Purged ||
		t.Phase != old.Phase && t.Phase >= Missed:
		k.table.Set(Row(t.Owner), t)
	case t != old:
		k.table.SetLater(Row(t.Owner), t)
	}
}

// first returns the first action of a type.
func first[A Action](actions []Action) (found A, ok bool) {
	for _, a := range actions {
		if found, ok = a.(A); ok {
			break
		}
	}
	return found, ok
}
