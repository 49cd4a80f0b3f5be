//go:build full

package outage

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// The control is the same task on an answer that was not taken away.
func TestFullAPowerCutTakesWhatWasDeniedOrNeverCached(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true, Consul: true, ACLs: true})
	for _, name := range []string{"kept", "revoked", "deleted"} {
		scenario.PutEverywhere(t, c, name, "one")
	}
	must.NoError(t, c.Vault.Write(ctx, "sys/mounts/transit", `{"type": "transit"}`))
	must.NoError(t, c.Vault.Write(ctx, "transit/keys/app", `{}`))
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{Template: shortWatches + "\n" + scenario.StaleRebootOn})
	kept := scenario.RunJobs(t, client, scenario.Readers("kept", "kept")...)
	brief := scenario.Readers("brief", "kept")[0]
	brief.Meta = map[string]string{structs.MetaStaleLimit: "3s"}
	must.NoError(t, c.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+transitRules))
	gone := scenario.RunJobs(t, client, append(deniable("ours"), brief,
		scenario.VaultJob("transit", "restart", `{{ with secret "transit/encrypt/app" "plaintext=aGk=" }}{{ .Data.ciphertext }}{{ end }}`))...)
	deny(t, c, "ours")
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateDenied, gone[:4]...))

	scenario.CutAndNotice(t, c, client)
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateExpired, gone[4]))
	all, ciphertext := slices.Concat(kept, gone), gone[5].Rendered(0)
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Consistently(t, 3*time.Second, scenario.Running(1, all...))
	scenario.Crash(t, all...)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, all...), scenario.Rendered(ciphertext, gone[5]))

	must.NoError(t, client.PowerOff(ctx))
	for _, task := range all {
		must.NoError(t, os.Remove(task.RenderedPath(0)))
	}
	must.NoError(t, client.Start(ctx))
	scenario.Eventually(t, scenario.Patience, scenario.Running(3, kept...), scenario.Rendered("one", kept...))
	scenario.Consistently(t, 5*time.Second, scenario.Dead(gone...), scenario.Rendered("", gone...))
}

const transitRules = `path "transit/*" { capabilities = ["update"] }`

func kv2Reader(name, path string) cluster.Job {
	return scenario.VaultJob(name, "restart", fmt.Sprintf(`{{ with secret %q }}{{ .Data.data.value }}{{ end }}`, path))
}

func TestFullWhatKV2HasDeletedOrATemplateHasLeftIsNotServed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Vault: true})
	put := func(path, value string) {
		must.NoError(t, c.Vault.PutKV2(ctx, path, map[string]string{"value": value}))
	}
	destroy := func(path string) { must.NoError(t, c.Vault.Write(ctx, "kv2/destroy/"+path, `{"versions": [1]}`)) }
	for _, path := range []string{"destroyed", "blue", "green"} {
		put(path, path)
	}
	scenario.PutVariable(t, c, "colour", "blue")
	client := scenario.StartHoldover(t, c, cluster.ClientOptions{})
	tasks := scenario.RunJobs(t, client, kv2Reader("destroyed", "kv2/destroyed"), scenario.VaultJob("moves", "restart",
		`{{ with nomadVar "colour" }}{{ with secret (print "kv2/" .value) }}{{ .Data.data.value }}{{ end }}{{ end }}`))
	destroyed, moves := tasks[0], tasks[1]

	// KV 2 is read only every five minutes, and at an agent restart.
	destroy("destroyed")
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateDenied, destroyed), scenario.Running(1, tasks...))

	const life = 25 * time.Second
	must.NoError(t, c.Vault.Write(ctx, "kv2/metadata/timed", fmt.Sprintf(`{"delete_version_after": %q}`, life)))
	put("timed", "timed")
	deleted := time.Now().Add(life)
	timed := scenario.RunJob(t, client, kv2Reader("timed", "kv2/timed"))
	scenario.PutVariable(t, c, "colour", "green")
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, moves), scenario.Rendered("green", moves))
	put("blue", "rewritten")
	destroy("blue")
	scenario.Consistently(t, 15*time.Second, scenario.Running(2, moves))

	c.Vault.Link.Refuse()
	scenario.PutVariable(t, c, "colour", "blue")
	scenario.Eventually(t, scenario.Patience, scenario.TasksAre(t, client, structs.StateBlocked, moves))
	scenario.Consistently(t, time.Until(deleted)+2*time.Second, scenario.Running(2, moves), scenario.Rendered("green", moves), scenario.Running(1, timed, destroyed))
	must.NoError(t, client.Restart(ctx, syscall.SIGTERM))
	scenario.Consistently(t, 3*time.Second, scenario.Running(1, timed, destroyed))
	scenario.Crash(t, timed, destroyed)
	scenario.Eventually(t, scenario.Patience, scenario.Running(2, timed, destroyed), scenario.Rendered("timed", timed), scenario.Rendered("destroyed", destroyed))

	c.Vault.Link.Flow()
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("rewritten", moves), scenario.Running(3, moves),
		scenario.TasksAre(t, client, structs.StateDenied, timed), scenario.Running(2, timed))
}

func TestFullAFailingKeyStaysExpiredAndCatchesUpAsOnStock(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	must.NoError(t, c.Consul.Put(ctx, "app", "one"))
	fault, err := c.Consul.NewKeyFault("app")
	must.NoError(t, err)
	options := cluster.ClientOptions{HCL: fault.ClientHCL(), Retries: cluster.EndlessRetries}
	control := scenario.RunJob(t, scenario.StartClient(t, c, options), scenario.Readers("tuned", "app")[1])
	options.Template = `stale_limit = "5s"`
	client := scenario.StartHoldover(t, c, options)
	task := scenario.RunJob(t, client, scenario.Readers("ours", "app")[1])

	fault.FailFor(http.StatusServiceUnavailable, time.Hour)
	expired := scenario.TasksAre(t, client, structs.StateExpired, task)
	scenario.Eventually(t, scenario.Patience, expired)
	scenario.Consistently(t, 65*time.Second, expired, scenario.Running(1, task, control))

	must.NoError(t, c.Consul.Put(ctx, "app", "two"))
	fault.Mend()
	scenario.Eventually(t, scenario.Patience, scenario.Rendered("two", control))
	scenario.Eventually(t, 3*time.Second, scenario.Rendered("two", task))
}
