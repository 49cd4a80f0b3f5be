package split

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

const both = "data_dir = \"/data\"\nserver { enabled = true }\nclient { enabled = true }\n"

// request has a Nomad that runs this script, or the real one if there is none.
func request(t *testing.T, config, script string) Request {
	t.Helper()
	dir := t.TempDir()
	r := Request{Paths: []string{filepath.Join(dir, "nomad.hcl")}, Out: filepath.Join(dir, "out"), NomadBin: filepath.Join(dir, "nomad"), HoldoverBin: "/usr/bin/holdover"}
	must.NoError(t, os.WriteFile(r.Paths[0], []byte(config), 0o600))
	if script == "" {
		r.NomadBin = programs.Path(t, "nomad")
	} else {
		must.NoError(t, os.WriteFile(r.NomadBin, []byte("#!/bin/sh\n"+script), 0o700))
	}
	return r
}

func TestNomadAcceptsBothHalvesOfJSON(t *testing.T) {
	const key = "aHVudGVyMmh1bnRlcjJodQ=="
	r := request(t, `{"data_dir": "/data", "log_file": "/log/", "leave_on_terminate": true,
		"server": {"enabled": true, "encrypt": "`+key+`", "server_join": {"retry_join": ["127.0.0.1"]}},
		"plugin": {"raw_exec": {"config": {"enabled": true}}},
		"client": [{"enabled": true, "host_volume": {"v": {"path": "/v"}}}]}`, "")
	steps, err := Write(t.Context(), r)
	must.NoError(t, err)
	must.StrNotContains(t, steps, key)
	must.StrContains(t, steps, `"/log/client-nomad.log"`)
	must.FileContains(t, filepath.Join(r.Out, "server/nomad.hcl"), key)
	must.FileMode(t, filepath.Join(r.Out, "server/nomad.hcl"), 0o600)
	must.FileContains(t, filepath.Join(r.Out, "systemd/stay.conf"), "KillSignal=SIGKILL")
	must.FileContains(t, filepath.Join(r.Out, stepsFile), steps)
}

func TestARefusalNamesItsCauseAndLeavesNothing(t *testing.T) {
	refuses := func(half string) string { return `case "$*" in */out/` + half + `*) echo no; exit 1;; esac` }
	for want, c := range map[string]struct {
		config, script string
		port           int
	}{
		"no file enables the server": {config: `client { enabled = true }`},
		"no file enables the client": {config: `server { enabled = true } client { template { stale_ok = false } }`},
		"lines end in a bare CR":     {config: "# both\rserver { enabled = true }\r"},
		"no file sets data_dir":      {config: `server { enabled = true } client { enabled = true }`},
		"nomad.hcl:4: unexpected":    {config: both + "bogus = 1"},
		"run the command on the":     {config: both + `bind_addr = "{{ GetInterfaceIP \"absent0\" }}"`},
		"that the server keeps":      {config: both + `advertise { rpc = "192.0.2.1:9000" }`, port: 9000},
		"is not a port":              {config: both, port: 70000},
		"the server would not start": {config: both, script: refuses("server")},
		"the client would not start": {config: both, script: refuses("client")},
	} {
		r := request(t, c.config, c.script)
		r.ClientPort = c.port
		_, err := Write(t.Context(), r)
		must.ErrorContains(t, err, want)
		must.DirNotExists(t, r.Out)
	}
}

func TestOnlyANewOrEmptyFolderIsWritten(t *testing.T) {
	r := request(t, both, "exit 0")
	for _, r.Out = range []string{filepath.Dir(r.Paths[0]), r.Paths[0]} {
		_, err := Write(t.Context(), r)
		must.ErrorContains(t, err, "is not an empty folder")
		must.FileContains(t, r.Paths[0], both)
	}
	r.Out = t.TempDir()
	_, err := Write(t.Context(), r)
	must.NoError(t, err)

	r = request(t, both, `case "$*" in */client*) exit 1;; esac`)
	r.Out = t.TempDir()
	_, err = Write(t.Context(), r)
	must.Error(t, err)
	must.NoError(t, os.Remove(r.Out)) // still there, and empty
}

func TestTheClientsPortIsNeitherTheServersNorInUse(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	defer listener.Close()
	busy := listener.Addr().(*net.TCPAddr).Port

	steps, err := Write(t.Context(), request(t, both+fmt.Sprintf("ports { http = %d serf = %d }", busy-portOffset, busy+1), "exit 0"))
	must.NoError(t, err)
	var http, port int
	_, err = fmt.Sscanf(steps, "The server keeps its ports, with HTTP on %d. The client gets HTTP port %d", &http, &port)
	must.NoError(t, err)
	must.Greater(t, busy+1, port)
}

func TestPathsStayOneWordInAUnit(t *testing.T) {
	must.Eq(t, "/usr/bin/nomad", unitWord("/usr/bin/nomad"))
	must.Eq(t, `"/my bin/100%%$"`, unitWord("/my bin/100%$"))
	must.Eq(t, `"-nomad-bin=/$${a}\nb"`, unitWord("-nomad-bin=/${a}\nb"))
}
