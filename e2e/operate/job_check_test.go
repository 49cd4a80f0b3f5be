package operate

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/jobcheck"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// TestJobCheckAsksTheServers covers all that needs Nomad's API, with nothing
// but the NOMAD_* variables to get through TLS and ACLs.
func TestJobCheckAsksTheServers(t *testing.T) {
	t.Parallel()
	const file = "../../internal/jobcheck/testdata/web.nomad.hcl"
	holdover := scenario.HoldoverBinary(t)
	c := scenario.StartCluster(t, cluster.Options{ACLs: true, TLS: true, Vault: true})
	server := c.Servers[0]

	// With no PATH there is no nomad program either.
	check := func(token string, args ...string) (int, string) {
		cmd := exec.CommandContext(t.Context(), holdover, append([]string{"job", "check"}, args...)...)
		cmd.Env = []string{
			"NOMAD_ADDR=" + server.URL, "NOMAD_TOKEN=" + token,
			"NOMAD_CACERT=" + c.TLS.CA, "NOMAD_CLIENT_CERT=" + c.TLS.Cert, "NOMAD_CLIENT_KEY=" + c.TLS.Key,
		}
		out, err := cmd.CombinedOutput()
		must.NotNil(t, cmd.ProcessState, must.Sprint(err))
		return cmd.ProcessState.ExitCode(), string(out)
	}
	register := func(id, disconnect string) {
		job, err := c.API().Jobs().ParseHCL(strings.NewReplacer("ID", id, "DISCONNECT", disconnect).Replace(`job "ID" {
  group "group" {
    DISCONNECT
    restart { mode = "delay" }
    task "app" {
      driver = "raw_exec"
      config { command = "/bin/true" }
      template {
        destination = "local/out"
        data        = "{{ range nomadService \"db\" }}{{ .Port }}{{ end }}"
      }
    }
  }
}`), false)
		must.NoError(t, err)
		_, _, err = c.API().Jobs().Register(job, nil)
		must.NoError(t, err)
	}
	register("web-fragile", "")
	register("web-sound", `disconnect { lost_after = "72h" }`)

	code, out := check(server.Token, "-json", "web-fragile")
	must.Eq(t, 2, code, must.Sprint(out))
	var report jobcheck.Report
	must.NoError(t, json.Unmarshal([]byte(out), &report))
	must.Eq(t, `nomadService "db"`, report.Tasks[0].Queries[0].Query)
	must.Len(t, 1, report.Findings)
	must.Eq(t, jobcheck.NoLostAfter, report.Findings[0].Code)

	for _, tc := range []struct {
		token string
		args  []string
		code  int
		want  string
	}{
		{server.Token, []string{"web-s"}, 0, "nothing at risk"},
		{server.Token, []string{"-namespace=*", "web-sound"}, 0, "nothing at risk"},
		{server.Token, []string{"web"}, 1, "matches several jobs"},
		{server.Token, []string{"other"}, 1, "neither a file nor a job"},
		{"", []string{"web-sound"}, 1, "Set NOMAD_TOKEN"},
		{server.Token, []string{"-var=database=kv/flag", file}, 2, `secret "kv/flag"`},
	} {
		code, out := check(tc.token, tc.args...)
		must.StrContains(t, out, tc.want)
		must.Eq(t, tc.code, code, must.Sprint(out))
	}

	t.Run("every advised fix is accepted and clears its finding", func(t *testing.T) { testAdvisedFixes(t, c) })
}
