package tokens

import (
	"os"
	"path/filepath"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// maxTokenFile is far above any token. A task can write to its own directory.
const maxTokenFile = 64 << 10

// Holder returns the task that holds a token. One from a login that we did not
// see, or whose record was lost, is found in the file where Nomad keeps it.
func (k *Keeper) Holder(value string) (servicecache.Owner, bool) {
	if value == "" {
		return servicecache.Owner{}, false
	}
	owner, _, known := k.Tasks.Holder(structs.KindVault, value)
	if _, kept := k.Token(owner); known && (kept || !k.Tasks.Protects(owner)) {
		return owner, true
	}
	for _, a := range k.Tasks.Allocs() {
		for _, t := range a.Tasks {
			if k.uses(t) && readToken(filepath.Join(k.AllocDir, a.ID, t.Name, "private", "vault_token")) == value {
				owner = servicecache.Owner{AllocID: a.ID, Task: t.Name}
				k.LoggedIn(Token{Owner: owner, Value: value, Renewable: true})
				return owner, true
			}
		}
	}
	return owner, known
}

func readToken(path string) string {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() > maxTokenFile {
		return ""
	}
	token, _ := os.ReadFile(path)
	return string(token)
}
