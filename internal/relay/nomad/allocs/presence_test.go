package allocs

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"go.etcd.io/bbolt"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// stockStarts is a Nomad whose configuration has no mark.
func (m *machine) stockStarts() {
	m.nomad(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put(metaKey, rpcwire.Map{}.Value()) })
}

func TestACacheIsForgottenOnlyOnProofThatItMayBeBehind(t *testing.T) {
	oldCopy := func(between func(*machine)) func(*machine) {
		return func(m *machine) {
			old, _ := m.presence.table.Get("")
			between(m)
			m.presence.table.Set("", old)
		}
	}
	missWrites := func(m *machine) {
		// Neither the cache nor the state that the next boot finds is written.
		m.presence.table = durable.NewTable[sighting](durable.Open(durable.Options{}), durable.Presence)
		m.presence.state = stateFileIn(m.t.TempDir())
		m.watch()
	}
	for name, c := range map[string]struct {
		story  func(*machine)
		forgot bool
	}{
		"a restart":                       {story: (*machine).watch},
		"a power cut":                     {story: func(*machine) {}},
		"a write just before a power cut": {story: func(m *machine) { time.Sleep(time.Minute); m.nomadWrites(first, "dead", "Killed") }},
		"a power cut before a new mark is in Nomad's state": {story: func(m *machine) {
			m.presence.table.Set("", sighting{At: time.Now().UnixNano(), Marks: []mark{m.presence.mark, newMark()}})
		}},
		"an upgrade from a release without marks": {story: func(m *machine) {
			m.stockStarts()
			m.presence.table.Set("", sighting{At: time.Now().UnixNano()})
		}},

		"stock Nomad right after a kill":       {(*machine).stockStarts, true},
		"stock Nomad right after a clean exit": {func(m *machine) { m.watch(); m.stockStarts() }, true},
		"a write after a clean exit of a release without marks": {func(m *machine) {
			m.presence.table.Set("", sighting{At: time.Now().UnixNano(), Head: m.state.head()})
			m.nomadWrites(first, "dead", "Killed")
		}, true},
		"a write long after a kill":               {func(m *machine) { time.Sleep(time.Hour); m.nomadWrites(first, "dead", "Killed") }, true},
		"a copy from before the last start":       {oldCopy((*machine).boot), true},
		"a copy from before the last exit":        {oldCopy((*machine).watch), true},
		"a run in which the cache took no writes": {missWrites, true},
		"a run in which no disk took writes": {func(m *machine) {
			m.presence.missed.paths[0] = filepath.Join(m.StateDir, "absent", "flag")
			missWrites(m)
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, m *machine) {
				c.story(m)
				m.boot()
				must.Eq(t, c.forgot, m.forgot)
				m.boot()
				must.False(t, m.forgot)
			})
		})
	}
}

func TestACacheThatWaitedForItsKeyIsCurrentUnlessStockNomadRan(t *testing.T) {
	for _, stockRan := range []bool{false, true} {
		run(t, func(t *testing.T, m *machine) {
			forgot, own := false, m.presence.PresenceConfig
			standIn := own
			standIn.File, standIn.StandsIn = durable.Open(durable.Options{}), func() bool { return true }
			p := NewPresence(standIn)
			must.Eq(t, m.presence.Mark(), p.Mark())
			p.missed.flag(false) // a real stand-in is on the disk
			time.Sleep(time.Hour)
			if m.nomadWrites(first, "dead", "Killed"); stockRan {
				m.stockStarts()
			}
			own.StoodInFor, own.Forget = true, func() { forgot = true }
			NewPresence(own)
			must.Eq(t, stockRan, forgot)
		})
	}
}

func TestAMarkLeavesTheOperatorsMetaAlone(t *testing.T) {
	run(t, func(t *testing.T, m *machine) {
		theirs := rpcwire.Map{"rack": rpcwire.Text("r1"), "unset": rpcwire.Nil}
		m.nomad(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(metaBucket)).Put(metaKey, theirs.Value()) })
		m.boot()
		m.boot()
		theirs[m.presence.Mark()] = rpcwire.Nil
		must.NoError(t, m.state.viewBucket(metaBucket, func(meta *bbolt.Bucket) error {
			must.Eq(t, theirs.Value().Canonical(), rpcwire.Value(meta.Get(metaKey)).Canonical())
			return nil
		}))
	})
}

func TestAStateThatTakesNoMarkIsNoProof(t *testing.T) {
	run(t, func(t *testing.T, m *machine) {
		locked, err := bbolt.Open(string(m.state), 0o600, nil)
		must.NoError(t, err)
		was := m.presence.Mark()
		m.boot()
		must.NoError(t, locked.Close())
		must.Eq(t, was, m.presence.Mark())
		must.NoError(t, os.Chtimes(string(m.state), time.Now(), time.Now()))
		m.boot()
		must.False(t, m.forgot)
	})
}
