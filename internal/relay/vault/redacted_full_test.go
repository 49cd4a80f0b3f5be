//go:build full

package vault

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

func TestFullARealStandbyThatRedactsItsLeaderIsFollowed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c, err := cluster.Start(ctx, cluster.Options{VaultHA: true, VaultRedacts: true})
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, c.Close()) })
	must.NoError(t, c.Vault.PutKV1(ctx, "app", map[string]string{"value": "one"}))
	address, err := url.Parse(c.VaultStandby.URL)
	must.NoError(t, err)

	r := newNode(t).relay("default", httputil.NewSingleHostReverseProxy(address))
	must.StrContains(t, r.send(http.MethodGet, "sys/leader", "").body, `"leader_address":""`)
	must.StrContains(t, r.ask(c.Vault.Token, http.MethodGet, "kv1/app", "").body, `"value":"one"`)
}
