package agent

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestAnOperatorsChangeEndsTheWaitOfALockedCache(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"a purge": func(r *rig) { r.Purge("") },
		"a freeze": func(r *rig) {
			_, err := r.controls.Freeze(time.Minute, "test")
			must.NoError(t, err)
		},
	} {
		r := newRig(t).open()
		locked := r.write("data/holdover/cache.db.locked", "")
		r.disk.lockOrUnlock(true, r.log)
		must.StrContains(t, r.warnings(), "cache.db.locked")
		change(r)
		must.FileNotExists(t, locked, must.Sprint(name))
		must.StrNotContains(t, r.warnings(), "cache.db.locked")
	}
}
