package consul

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
)

// Override makes an operator's answer to a query from the last one, which may be
// zero, or say that there is no such key.
func Override(last servicecache.Entry, value gate.Value) (_ servicecache.Answer, added bool, _ error) {
	if last.Label.Func != "key" {
		return servicecache.Answer{}, false, gate.ErrNotOverridable
	}
	if value.Text == nil {
		return servicecache.Answer{}, false, errors.New("a Consul key has no named items, so give one value")
	}
	// A template reads only the value, so nothing else is kept.
	body, err := json.Marshal([]struct {
		Key   string
		Value []byte
	}{{last.Label.Arg, []byte(*value.Text)}})
	header := []string{"Content-Type", "application/json", "X-Consul-Knownleader", "true", "X-Consul-Lastcontact", "0"}
	return servicecache.Answer{Status: http.StatusOK, Header: header, Body: body}, false, err
}
