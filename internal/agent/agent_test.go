package agent

import (
	"os"
	"testing"

	"github.com/shoenig/test/must"
)

func (r *rig) runAgent(script string) (int, error) {
	r.t.Setenv("GOMAXPROCS", "2") // or Run tunes the runtime of the tests
	r.t.Setenv("GOGC", "100")
	return Run(Options{NomadBin: r.nomad(script), Args: append(r.args(), "-log-level=error")})
}

func TestNomadRunsBehindTheRelaysAndItsExitCodeIsOurs(t *testing.T) {
	r := newRig(t)
	code, err := r.runAgent(`[ "$1" = agent ] || exit 0
		cd ` + r.dir + ` && echo "$@" >args && cp ` + r.overlayPath() + ` given && test -S data/holdover/api.sock && test -S data/holdover/vault.sock && exit 7`)
	must.NoError(t, err)
	must.Eq(t, 7, code)
	args, err := os.ReadFile(r.path("args"))
	must.NoError(t, err)
	must.StrContains(t, string(args), "-config="+r.overlayPath())
	must.FileNotExists(t, r.path("data/holdover/api.sock"))
	must.FileNotExists(t, r.overlayPath())

	// The lock is free, and the addresses are the ones that Nomad was given.
	must.FileContains(t, r.path("given"), r.boot().addresses.RPC)
	must.FileContains(t, r.path("given"), r.addresses.Consul["default"])
	must.FileContains(t, r.path("given"), r.addresses.Vault["default"])
}

func TestAConfigurationThatNomadRefusesLeavesNothingBehind(t *testing.T) {
	r := newRig(t)
	code, err := r.runAgent("echo its own verdict; exit 1")
	must.ErrorContains(t, err, "its own verdict")
	must.Eq(t, 1, code)
	must.DirNotExists(t, r.path("data"))
}
