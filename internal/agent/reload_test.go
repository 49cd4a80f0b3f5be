package agent

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/nodetls"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// nomad writes a stand-in for Nomad.
func (r *rig) nomad(script string) string { return r.write("nomad", "#!/bin/sh\n"+script+"\n") }

func (r *rig) overlayPath() string { return filepath.Join(rundir.Spare(r.path("data")), "overlay.hcl") }

func (r *rig) overlay() string {
	text, err := os.ReadFile(r.overlayPath())
	must.NoError(r.t, err)
	return string(text)
}

func TestAReloadThatIsRefusedChangesNothing(t *testing.T) {
	for want, edit := range map[string]func(*rig){
		"stale_ok = false takes a restart": func(r *rig) { r.settings = "stale_ok = false" },
		"turning TLS on or off for Consul": func(r *rig) { r.consul = "https" + r.consul[len("http"):] },
		`did you mean "stale_limit"`:       func(r *rig) { r.settings = `stale_limt = "1h"` },
		"its own verdict":                  func(r *rig) { r.nomad("echo its own verdict; exit 1") },
	} {
		r := newRig(t).boot()
		nomad := r.nomad("exit 0")
		edit(r)
		must.ErrorContains(t, r.reload(append(r.args(), "-log-level=debug"), nomad), want)
		must.False(t, r.log.IsDebug())
		must.FileNotExists(t, r.overlayPath())
	}
}

func TestAReloadTakesTheLogLevelAndSaysThatSettingsWait(t *testing.T) {
	r := newRig(t).boot()
	must.NoError(t, r.reload(append(r.args(), "-log-level=debug"), r.nomad("exit 0")))
	must.True(t, r.log.IsDebug())
	must.StrContains(t, r.overlay(), r.addresses.RPC)
	must.StrNotContains(t, r.logs(), "next start")

	r.settings += "\nstale_limit = \"1h\""
	must.NoError(t, r.reload(r.args(), r.path("nomad")))
	must.StrContains(t, r.logs(), "next start")
}

func TestAConsulWithTLSHasARelayWithTLSAndFollowsANewCA(t *testing.T) {
	r, consul := newRig(t), httptest.NewUnstartedServer(servers.Consul())
	consul.Config.ErrorLog = log.New(io.Discard, "", 0)
	consul.StartTLS()
	t.Cleanup(consul.Close)
	other, err := nodetls.OpenAuthority(t.TempDir(), []string{"localhost"})
	must.NoError(t, err)
	r.consul = consul.URL
	r.consulBlock = fmt.Sprintf("ssl = true\nca_file = %q", r.write("ca.pem", string(other.CAPEM())))
	must.StrContains(t, r.boot().upstream(structs.KindConsul).Cause, "TLS failure")

	roots := x509.NewCertPool()
	must.True(t, roots.AppendCertsFromPEM(r.addresses.LocalCA))
	conn, err := tls.Dial("tcp", r.addresses.Consul["default"], &tls.Config{RootCAs: roots})
	must.NoError(t, err)
	must.NoError(t, conn.Close())

	nomad := r.nomad("exit 0")
	r.write("ca.pem", "half written")
	must.ErrorContains(t, r.reload(r.args(), nomad), "TLS for Consul")
	r.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: consul.Certificate().Raw})))
	must.NoError(t, r.reload(r.args(), nomad))
	must.StrContains(t, r.logs(), "certificates reloaded")
	r.await("Consul's return", func() bool { return !r.upstreams[1].View().Down() })

	conn, err = tls.Dial("tcp", consul.Listener.Addr().String(), r.finderTLS.ConfigFor("127.0.0.1"))
	must.NoError(t, err, must.Sprint("auto-join follows too"))
	must.NoError(t, conn.Close())
}
