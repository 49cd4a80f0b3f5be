package identity

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const life = time.Hour

var (
	alloc = servers.AllocID(1)
	app   = servicecache.Owner{AllocID: alloc, Task: "app"}
)

type harness struct {
	*servers.Cluster
	*Signer
	stop context.CancelFunc
}

func run(t *testing.T, test func(*testing.T, *harness)) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		c.Handle(method, func(request rpcwire.Value) (rpcwire.Value, error) {
			var signed []rpcwire.Value
			for want := range request.Get("Identities").Items() {
				jwt := servers.JWT(want.Get("AllocID").Text(), life) + want.Get("IdentityName").Text()
				signed = append(signed, want.With("JWT", rpcwire.Text(jwt)).With("Expiration", rpcwire.Time(time.Now().Add(life))))
			}
			return rpcwire.Map{"SignedIdentities": rpcwire.Array(signed...)}.Value(), nil
		})
		c.Place(alloc, nil)
		h := &harness{Cluster: c}
		h.open()
		test(t, h)
	})
}

func (h *harness) open() {
	stopping, stop := context.WithCancel(context.Background())
	h.Signer, h.stop = New(stopping, h.Link, h.Tasks, allocs.NewWatch(allocs.NewUpdates(h.Link, h.Tasks), &allocs.Replay{}, nil),
		h.Gate()), stop
}

func (h *harness) restart() {
	h.Restart()
	h.open()
}

func (h *harness) sign(id string, names ...string) *servers.Pending {
	var wanted []rpcwire.Value
	for _, name := range names {
		wanted = append(wanted, rpcwire.Map{"AllocID": rpcwire.Text(id), "WorkloadIdentifier": rpcwire.Text("app"), "IdentityName": rpcwire.Text(name)}.Value())
	}
	return h.Begin(h.Sign, rpcwire.Map{"Identities": rpcwire.Array(wanted...)}.Value())
}

func jwts(t *testing.T, call *servers.Pending) (list []string) {
	t.Helper()
	must.True(t, call.Done())
	must.NoError(t, call.Err)
	for signed := range call.Reply.Get("SignedIdentities").Items() {
		list = append(list, signed.Get("JWT").Text())
	}
	return list
}

func TestARestoreIsReplayedAndARenewalIsHeld(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		first := jwts(t, h.sign(alloc, "vault_default", "other"))
		servers.Pass(time.Minute)
		renewed := jwts(t, h.sign(alloc, "vault_default"))
		h.Cut()

		for range 3 {
			held := h.sign(alloc, "vault_default")
			servers.Pass(life)
			must.False(t, held.Done())
			must.False(t, h.CanLogIn(app, "default"))
			h.RestartAfter(48 * time.Hour)
			h.open()
			must.Eq(t, []string{renewed[0], first[1]}, jwts(t, h.sign(alloc, "vault_default", "other")))
		}

		held := h.sign(alloc, "vault_default")
		h.Set(servers.Healthy)
		servers.Pass(time.Second)
		must.SliceNotContains(t, slices.Concat(first, renewed), jwts(t, held)[0])
		must.True(t, h.CanLogIn(app, "default"))
	})
}

// With identities that are still good, Nomad restores without asking.
func TestTheFirstRenewalAfterARestartIsNotTakenForARestore(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		jwts(t, h.sign(alloc, "vault_default"))
		h.Cut()
		h.restart()
		servers.Pass(life / 2)
		must.False(t, h.sign(alloc, "vault_default").Done())
	})
}

func TestOnlyWhatWasSignedForAnAllocationIsReplayed(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		sibling, off := servers.AllocID(2), servers.AllocID(3)
		h.Place(sibling, nil)
		h.Place(off, map[string]string{structs.MetaStaleOK: "false"})
		jwts(t, h.sign(alloc, "vault_default"))
		jwts(t, h.sign(off, "vault_default"))
		h.Cut()
		h.restart()
		must.False(t, h.sign(alloc, "vault_default", "never-signed").Done())
		must.False(t, h.sign(sibling, "vault_default").Done())
		must.ErrorContains(t, h.sign(off, "vault_default").Err, "unreachable")

		h.Tasks.End(alloc, false)
		must.MapEmpty(t, h.table.All())
	})
}

// After a reboot Nomad logs in with the JWT on its disk, which is not the latest.
func TestEveryJWTThatWasHandedOverIsRecognised(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		oldest := jwts(t, h.sign(alloc, "vault_default"))[0]
		for range 2 * keptExpired {
			servers.Pass(time.Second)
			jwts(t, h.sign(alloc, "vault_default"))
		}
		h.Cut()
		h.restart()
		given, expired := h.Given(oldest)
		must.True(t, given && !expired)
		servers.Pass(life)
		given, expired = h.Given(oldest)
		must.True(t, given && expired)
		given, _ = h.Given(oldest + "x")
		must.False(t, given)
	})
}

// The servers round an expiry down to the second, and Vault has its own clock.
func TestAJWTInItsLastMomentsIsReplacedForALogin(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		given, adopted := jwts(t, h.sign(alloc, "vault_default"))[0], servers.JWT(alloc, life)
		spent := func(jwt string) bool {
			_, spent := h.Given(jwt)
			return spent
		}
		servers.Pass(life - time.Minute)
		must.False(t, spent(given) || spent(adopted))
		must.Eq(t, given, h.ForLogin(t.Context(), app, "default"))

		servers.Pass(time.Minute - time.Second)
		must.True(t, spent(given) && spent(adopted))
		fresh := h.ForLogin(t.Context(), app, "default")
		must.False(t, fresh == "" || spent(fresh))
	})
}

func TestAFirstSigningThatIsHeldLetsTheAgentStop(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		placed := servers.AllocID(2)
		h.Tasks.Learn(&allocrunner.Alloc{ID: placed, Tasks: []allocrunner.Task{{Name: "app"}}})
		h.Cut()
		first, running := h.sign(placed, "vault_default"), h.sign(alloc, "vault_default")
		must.False(t, first.Done())
		h.stop()
		servers.Pass(time.Second)
		must.True(t, first.Done())
		must.False(t, running.Done()) // an error would kill its tasks
	})
}
