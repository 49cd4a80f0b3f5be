package tokens

import (
	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// HandOver returns our own new token, for a login that follows our refusal of the old one.
func (k *Keeper) HandOver(owner servicecache.Owner) (_ Grant, ok bool) {
	return k.give(owner, LoginAsked{})
}

// Replay decides on a login that Vault does not grant. With query.Serve it returns
// the token that the task lost in a reboot. It does so once, and only for the
// login that the token came from.
func (k *Keeper) Replay(owner servicecache.Owner, login Login) (Grant, query.Decision) {
	decision := k.DecideReplay(owner, login)
	if decision != query.Serve {
		return Grant{}, decision
	}
	grant, _ := k.give(owner, LoginAsked{Replay: true})
	return grant, decision
}

func (k *Keeper) give(owner servicecache.Owner, e LoginAsked) (_ Grant, ok bool) {
	tell, ok := first[Tell](k.step(owner, e))
	if ok {
		k.NoteLogin(owner, "")
		k.Tasks.Grant(owner, allocrunner.NewCredential(structs.KindVault, tell.Grant.Value))
		k.table.Sync()
	}
	return tell.Grant, ok
}

// DecideReplay returns what Replay would decide.
func (k *Keeper) DecideReplay(owner servicecache.Owner, login Login) query.Decision {
	t, stored := k.Token(owner)
	// A task that has renewed since the start has been refused, and wants another.
	stored = stored && !t.Purged && (t.Login == Login{} || t.Login == login) && !t.Heard && !t.Replayed
	healthy := k.Monitor.View().Healthy
	if t.WaitingSince != 0 && !t.Proven {
		healthy = min(healthy, t.WaitingSince)
	}
	return k.Gate.Decide(owner, "Vault token", stored, healthy)
}

// DeadInUse returns a task's token if it is dead, and Nomad has it anyway.
func (k *Keeper) DeadInUse(owner servicecache.Owner) (_ Grant, ok bool) {
	t, _ := k.Token(owner)
	return Grant{Value: t.Value, Renewable: true, Granted: LocalLease}, t.Phase == Dead && t.Heard
}

// Discard gives back the token of a login whose caller has gone.
func (k *Keeper) Discard(value, namespace string) {
	defer k.changed.Broadcast()
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unwanted = append(k.unwanted, Token{Grant: Grant{Value: value}, RenewedIn: namespace})
}
