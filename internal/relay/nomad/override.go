package nomad

import (
	"maps"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// Override makes an operator's answer to a query from the last one, which may be
// zero, or say that there is no such variable.
func (r *Relay) Override(last servicecache.Entry, value gate.Value) (_ servicecache.Answer, added bool, _ error) {
	if last.Label.Func != "nomadVar" {
		return servicecache.Answer{}, false, gate.ErrNotOverridable
	}
	if value.Text != nil {
		return servicecache.Answer{}, false, gate.ErrNeedsItems
	}
	variable := rpcwire.Map(maps.Collect(rpcwire.Value(last.Body).Get("Data").Fields()))
	if a := r.Tasks.Alloc(last.Key.Owner.AllocID); len(variable) == 0 && a != nil {
		variable["Namespace"], variable["Path"] = rpcwire.Text(a.Namespace), rpcwire.Text(last.Label.Arg)
	}
	items := rpcwire.Map(maps.Collect(variable["Items"].Fields()))
	added = gate.LayOver(items, value, rpcwire.Text)
	variable["Items"] = items.Value()
	return servicecache.Answer{Body: rpcwire.Map{"Data": variable.Value(), "KnownLeader": rpcwire.Bool(true)}.Value()}, added, nil
}
