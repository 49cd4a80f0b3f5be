package agent

import (
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

func TestANewerNomadIsLoggedOnceAndStaysInTheStatus(t *testing.T) {
	r := newRig(t).boot()
	must.StrNotContains(t, r.warnings(), "nomad-untested")
	const text = "Nomad 99.0.1 is newer than"
	for range 3 {
		r.host.Registers(rpcwire.Map{"Attributes": rpcwire.Map{"nomad.version": rpcwire.Text("99.0.1")}.Value()}.Value())
		r.await("the warning", func() bool { return strings.Contains(r.logs(), text) })
	}
	must.StrContains(t, r.warnings(), "nomad-untested: "+text)
	r.stop()
	must.Eq(t, 1, strings.Count(r.logs(), text))
}
