package vault

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
)

// object is a JSON object whose other fields stay as they are.
type object map[string]json.RawMessage

// objectIn is empty, and not nil, for anything but an object.
func objectIn(text []byte) object {
	var o object
	if json.Unmarshal(text, &o) != nil || o == nil {
		return object{}
	}
	return o
}

func encoded[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // of strings, and of JSON that has been parsed
	return text
}

// Override makes an operator's answer to a query from the last one, which is zero
// if the secret is denied or deleted and the task's copy is gone.
func (r *Relay) Override(last servicecache.Entry, value gate.Value) (_ servicecache.Answer, added bool, _ error) {
	m, known := r.mountOf(last)
	v2 := m.Options.Version == "2"
	switch {
	case last.Label.Func != "secret" || last.Perishable || known && m.Type != "kv" || v2 && !strings.HasPrefix(last.Label.Arg, m.Path+"data/"):
		return servicecache.Answer{}, false, gate.ErrNotOverridable
	case !known:
		return servicecache.Answer{}, false, errors.New("it is not known to be a KV secret, since nothing is cached about its mount")
	case value.Text != nil:
		return servicecache.Answer{}, false, gate.ErrNeedsItems
	}

	reply := objectIn(last.Body)
	data := objectIn(reply["data"])
	items := data
	if v2 {
		items = objectIn(data["data"])
	}
	added = gate.LayOver(items, value, encoded)
	if v2 {
		data["data"], data["metadata"] = encoded(items), encoded(objectIn(data["metadata"]))
	}
	reply["data"] = encoded(data)
	return servicecache.Answer{Status: http.StatusOK, Body: encoded(reply), Poll: last.Poll}, added, nil
}

// PollsLate reports whether a task learns of an override only when its secret's own
// lease has it read again.
func (r *Relay) PollsLate(owner servicecache.Owner) bool { return r.showsLease(owner) }

// mount is what a preflight says.
type mount struct {
	Type, Path string
	Options    struct{ Version string }
}

// mountOf finds the mount of a secret among its task's preflights.
func (r *Relay) mountOf(secret servicecache.Entry) (found mount, known bool) {
	r.Cache.Each(secret.Key.Owner, func(e servicecache.Entry) {
		var preflight struct{ Data mount }
		if e.Label.Func != "" || e.Key.Upstream != secret.Key.Upstream || json.Unmarshal(e.Body, &preflight) != nil || preflight.Data.Type == "" {
			return
		}
		if e.Label.Arg == secret.Label.Arg || e.Label.Arg == strings.Replace(secret.Label.Arg, "/data/", "/", 1) {
			found, known = preflight.Data, true
		}
	})
	return found, known
}
