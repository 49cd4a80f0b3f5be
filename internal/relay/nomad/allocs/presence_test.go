package allocs

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"
)

func TestARunWithoutHoldoverTakesProof(t *testing.T) {
	for name, c := range map[string]struct {
		exits      bool
		writeAfter time.Duration // zero: Nomad does not write again
		want       bool
	}{
		"a restart":                       {exits: true},
		"a run right after a clean exit":  {exits: true, writeAfter: time.Second, want: true},
		"a power cut":                     {},
		"a write just before a power cut": {writeAfter: time.Minute},
		"a run long after a kill":         {writeAfter: time.Hour, want: true},
	} {
		run(t, func(t *testing.T, m *machine) {
			forgot := false
			p := NewPresence(m.File, m.StateDir, func() { forgot = true })
			if c.exits {
				ended, end := context.WithCancel(t.Context())
				end()
				p.Run(ended)
			}
			if time.Sleep(c.writeAfter); c.writeAfter != 0 {
				must.NoError(t, m.state.Update(func(*bbolt.Tx) error { return nil }))
			}
			must.NoError(t, os.Chtimes(m.state.Path(), time.Now(), time.Now()))

			NewPresence(m.File, m.StateDir, func() { forgot = true })
			must.Eq(t, c.want, forgot, must.Sprint(name))
		})
	}
}
