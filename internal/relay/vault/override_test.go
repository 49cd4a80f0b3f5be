package vault

import (
	"net/http"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
)

func TestAnOverrideHasTheShapeOfItsMount(t *testing.T) {
	const v1, v2 = `{"type":"kv","path":"m/"}`, `{"type":"kv","path":"m/","options":{"version":"2"}}`
	for _, c := range []struct{ mount, path, last, want string }{
		{v1, "m/app", `{"data":{"a":"old","n":9007199254740993},"lease_duration":5}`, `{"data":{"a":"new","n":9007199254740993},"lease_duration":5}`},
		{v1, "m/app", "", `{"data":{"a":"new"}}`},
		{v2, "m/data/app", `{"data":{"data":{"b":"kept"},"metadata":{"version":3}}}`, `{"data":{"data":{"a":"new","b":"kept"},"metadata":{"version":3}}}`},
		{v2, "m/data/app", "", `{"data":{"data":{"a":"new"},"metadata":{}}}`},
		{v2, "m/metadata/app", "", ""},
		{`{"type":"database"}`, "m/app", "", ""},
		{`null`, "m/app", "", ""},
	} {
		r := &Relay{Config: Config{Cache: node.New(t, policy.Policy{StaleOK: true}).Cache}}
		r.Cache.Put(servicecache.Entry{Label: servicecache.Label{Arg: c.path}, Answer: servicecache.Answer{Status: http.StatusOK, Body: []byte(`{"data":` + c.mount + `}`)}})
		last := servicecache.Entry{Label: servicecache.Label{Func: "secret", Arg: c.path}, Answer: servicecache.Answer{Body: []byte(c.last)}}
		got, _, err := r.Override(last, gate.Value{Items: map[string]string{"a": "new"}})
		must.Eq(t, c.want == "", err != nil, must.Sprint(c, err))
		must.Eq(t, c.want, string(got.Body))
	}
}
