package edge

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestALocalTokenOperatesACutOffNode(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{ACLs: true})
	scenario.PutVariable(t, c, "app", "one")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	job := scenario.VariableReader("app", "app")
	job.Logs = true
	task := scenario.RunJob(t, client, job)
	id := task.AllocID[:8]
	must.NoError(t, os.WriteFile(filepath.Join(task.Dir(), "../alloc/logs/app.stdout.0"), []byte("last words\n"), 0o600))

	issue := func(args ...string) string {
		out := scenario.Holdover(t, client, append([]string{"token"}, args...)...)
		scenario.MustPrint(t, out, 0, `\A\S+\n\z`)
		return strings.TrimSpace(out.Stdout)
	}
	as := func(nomad scenario.NomadCLI, token, command string, args ...string) cluster.Output {
		out, err := nomad(ctx, append(append(strings.Fields(command), "-token="+token), args...)...)
		must.NoError(t, err)
		return out
	}
	token := issue()
	scenario.MustPrint(t, as(c.Nomad, token, "alloc status", id), 1, "403|Permission denied")

	scenario.CutAndNotice(t, c, client)
	out, err := client.Nomad(ctx, "alloc", "status", id)
	must.NoError(t, err)
	scenario.MustPrint(t, out, 1, "holdover token")
	scenario.MustPrint(t, as(client.Nomad, token, "alloc status", id), 0, "Client Status = running", "Task started by client")
	must.StrNotContains(t, as(client.Nomad, token, "alloc status", "-json", id).String(), "eyJ") // how every JWT begins
	scenario.MustPrint(t, as(client.Nomad, token, "alloc logs", id), 0, "last words")
	scenario.MustPrint(t, as(client.Nomad, token, "alloc fs", id), 0, "alloc/")
	scenario.MustPrint(t, as(client.Nomad, token, "alloc exec", "-i=false", "-t=false", id, "/bin/echo", "inside"), 0, "inside")
	scenario.MustPrint(t, as(client.Nomad, token, "alloc restart", id), 0)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, task))
	for _, refused := range [][]string{{"alloc stop", id}, {"job status"}, {"var get", "app"}, {"agent-info"}} {
		scenario.MustPrint(t, as(client.Nomad, token, refused[0], refused[1:]...), 1, "Permission denied")
	}
	scenario.MustPrint(t, as(client.Nomad, token+"x", "alloc logs", id), 1, "Permission denied")

	// The client has cached the token, and is asked for what needs no server.
	brief := issue("-ttl=6s")
	works := func(token string) bool {
		return strings.Contains(as(client.Nomad, token, "operator api", "/v1/client/allocation/"+task.AllocID+"/stats").Stdout, "ResourceUsage")
	}
	must.True(t, works(brief))
	scenario.Eventually(t, 15*time.Second, func() error {
		if works(brief) {
			return errors.New("the token outlives its TTL")
		}
		return nil
	})

	must.NoError(t, client.Restart(ctx, syscall.SIGKILL))
	must.False(t, works(token))
	history := scenario.Holdover(t, client, "history", "-tokens")
	scenario.MustPrint(t, history, 0, `\AAccessor ID.*\n.+\n.+\n\z`)
	must.StrNotContains(t, history.String()+client.Log(), token)
}
