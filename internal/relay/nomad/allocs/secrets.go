package allocs

import (
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/templates"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// secretFunctions are the template functions through which Nomad reads a secret
// block, by provider. Any other provider is a plugin.
var secretFunctions = map[string]string{"nomad": "nomadVar", "vault": "secret"}

func addSecretBlocks(use *templates.Use, task rpcwire.Value) {
	for secret := range task.Get("Secrets").Items() {
		function, path := secretFunctions[secret.Get("Provider").Text()], secret.Get("Path").Text()
		switch {
		case function == "":
		case strings.Contains(path, "${"):
			use.AddTemplate(templates.Template{Text: fmt.Sprintf(`{{ %s (env "path") }}`, function), Once: true})
		default:
			use.AddTemplate(templates.Template{Text: fmt.Sprintf("{{ %s %q }}", function, path), Once: true})
		}
	}
}

// RereadSecrets has Nomad read its tasks' secret blocks again when it starts. It
// must be called while Nomad is not running. running picks, from allocation IDs,
// those that still have a process.
//
// Nomad 1.11 to 2.0.4 keeps the values in memory, but stores that it has read
// them. After a restart of the agent, each start of the task then gets the text
// ${secret.name.key} instead. So that note is removed; Nomad 2.0.5 makes none.
//
// A running task keeps the note if the read could fail it, which is so if the
// task is not protected or has a plugin for a provider.
func RereadSecrets(stateDir string, node policy.Policy, running func(ids []string) ([]string, error)) error {
	state := stateFileIn(stateDir)
	if state.written() == 0 {
		return nil
	}
	var noted []secretNote
	var ids []string
	err := state.view(func(allocs *bbolt.Bucket) error {
		return allocs.ForEachBucket(func(id []byte) error {
			if notes := secretNotes(string(id), allocs.Bucket(id), node); len(notes) > 0 {
				noted, ids = append(noted, notes...), append(ids, string(id))
			}
			return nil
		})
	})
	if err != nil || len(noted) == 0 {
		return err
	}
	if ids, err = running(ids); err != nil {
		return err
	}
	noted = slices.DeleteFunc(noted, func(n secretNote) bool { return n.readMayFail && slices.Contains(ids, n.allocID) })
	return state.update(func(tx *bbolt.Tx) error {
		for _, n := range noted {
			task := tx.Bucket([]byte("allocations")).Bucket([]byte(n.allocID)).Bucket([]byte("task-" + n.task))
			local := rpcwire.Value(task.Get(localState))
			if err := task.Put(localState, local.With("Hooks", local.Get("Hooks").Without(secretsHook))); err != nil {
				return err
			}
		}
		return nil
	})
}

const secretsHook = "secrets"

var localState = []byte("local_state")

// secretNote is a task of which Nomad has stored that its secret blocks are read.
type secretNote struct {
	allocID, task string
	readMayFail   bool
}

// secretNotes goes by Nomad's copy of the job, since we may not know the allocation yet.
func secretNotes(id string, stored *bbolt.Bucket, node policy.Policy) (notes []secretNote) {
	alloc := rpcwire.Value(stored.Get([]byte("alloc"))).Get("Alloc")
	group := groupOf(alloc)
	for task := range group.Get("Tasks").Items() {
		name := task.Get("Name").Text()
		bucket := stored.Bucket([]byte("task-" + name))
		if bucket == nil || !rpcwire.Value(bucket.Get(localState)).Get("Hooks", secretsHook, "PrestartDone").Bool() {
			continue
		}
		taskPolicy, _ := node.Override(readMeta(alloc.Get("Job"), group, task))
		plugin := slices.ContainsFunc(slices.Collect(task.Get("Secrets").Items()), func(secret rpcwire.Value) bool {
			return secretFunctions[secret.Get("Provider").Text()] == ""
		})
		notes = append(notes, secretNote{id, name, plugin || !taskPolicy.StaleOK})
	}
	return notes
}
