package allocs

import (
	"testing"

	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

func withSecret(provider, path string) rpcwire.Value {
	secret := rpcwire.Map{"Provider": rpcwire.Text(provider), "Path": rpcwire.Text(path)}.Value()
	task := rpcwire.Map{"Name": rpcwire.Text("app"), "Secrets": rpcwire.Array(secret)}.Value()
	group := rpcwire.Map{"Name": rpcwire.Text("group"), "Tasks": rpcwire.Array(task)}.Value()
	return bodyOf(first).With("Job", rpcwire.Map{"TaskGroups": rpcwire.Array(group)}.Value())
}

func TestSecretBlocksAreReadAgainUnlessThatCouldFailARunningTask(t *testing.T) {
	for _, c := range []struct {
		provider                   string
		protected, running, reread bool
	}{
		{"nomad", true, true, true},
		{"vault", false, false, true},
		{"plugin", true, false, true},
		{"nomad", false, true, false},
		{"plugin", true, true, false},
	} {
		run(t, func(t *testing.T, m *machine) {
			done := rpcwire.Map{"PrestartDone": rpcwire.Bool(true)}.Value()
			local := rpcwire.Map{"TaskHandle": rpcwire.Text("kept"), "Hooks": rpcwire.Map{"secrets": done, "artifacts": done}.Value()}
			m.nomad(func(tx *bbolt.Tx) error {
				alloc := tx.Bucket([]byte("allocations")).Bucket([]byte(first))
				must.NoError(t, alloc.Put([]byte("alloc"), rpcwire.Map{"Alloc": withSecret(c.provider, "app")}.Value()))
				return alloc.Bucket([]byte("task-app")).Put(localState, local.Value())
			})
			must.NoError(t, RereadSecrets(m.StateDir, policy.Policy{StaleOK: c.protected}, func(ids []string) ([]string, error) {
				if !c.running {
					ids = nil
				}
				return ids, nil
			}))
			if c.reread {
				local["Hooks"] = rpcwire.Map{"artifacts": done}.Value()
			}
			m.nomad(func(tx *bbolt.Tx) error {
				stored := tx.Bucket([]byte("allocations")).Bucket([]byte(first)).Bucket([]byte("task-app")).Get(localState)
				must.Eq(t, local.Value().Canonical(), rpcwire.Value(stored).Canonical(), must.Sprint(c))
				return nil
			})
		})
	}
}

func TestASecretBlockNeedsAnAnswerAsATemplateDoes(t *testing.T) {
	lacking := func(provider, path string) (texts []string) {
		for _, call := range readWorkload(withSecret(provider, path)).Task("app").Templates.Lacking(nil) {
			texts = append(texts, call.Text)
		}
		return texts
	}
	must.Eq(t, []string{`nomadVar "app"`}, lacking("nomad", "app"))
	must.Eq(t, []string{`secret "kv/app"`}, lacking("vault", "kv/app"))
	must.SliceEmpty(t, lacking("vault", "kv/${NOMAD_JOB_NAME}"))
	must.SliceEmpty(t, lacking("plugin", "app"))
}
