package localtoken

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

type oneAlloc struct{}

func (oneAlloc) Own(method string, _ rpcwire.Value) rpcwire.Value {
	if method == "Alloc.GetAlloc" {
		return rpcwire.Map{}.Value()
	}
	return nil
}

func TestATokenWorksUntilItEndsAndIsNeverPassedOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := New(oneAlloc{})
		secret, token := issuer.Issue(time.Minute)
		allowed := func(secret string) (methods []string, expires time.Time) {
			for _, method := range []string{"ACL.WhoAmI", "ACL.GetPolicies", "Alloc.GetAlloc", "Node.GetNode", "Variables.Read"} {
				reply, ours, err := issuer.Answer(method, rpcwire.Map{"AuthToken": rpcwire.Text(secret)}.Value())
				must.True(t, ours)
				if described := reply.Get("Identity", "ACLToken"); described != nil {
					must.Eq(t, "client", described.Get("Type").Text())
					expires = described.Get("ExpirationTime").Time()
				} else if err == nil {
					methods = append(methods, method)
				}
			}
			return methods, expires
		}

		methods, expires := allowed(secret)
		must.Eq(t, []string{"Alloc.GetAlloc"}, methods)
		must.True(t, expires.Equal(token.Expires))
		methods, expires = allowed(secret + "x")
		must.Nil(t, methods)
		must.Eq(t, 1, expires.Unix())
		time.Sleep(time.Minute)
		methods, expires = allowed(secret)
		must.Nil(t, methods)
		must.Eq(t, 1, expires.Unix())

		_, ours, _ := issuer.Answer("ACL.WhoAmI", rpcwire.Map{"AuthToken": rpcwire.Text("a real one")}.Value())
		must.False(t, ours)
		for name, want := range map[string]bool{issuer.policy: true, "holdover:": false} {
			_, ours, _ = issuer.Answer("ACL.GetPolicies", rpcwire.Map{"Names": rpcwire.Array(rpcwire.Text(name))}.Value())
			must.Eq(t, want, ours)
		}
	})
}
