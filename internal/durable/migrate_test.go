package durable

import (
	"encoding/binary"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

func TestAFileOfFormat1IsRewritten(t *testing.T) {
	for name, open := range kinds {
		t.Run(name, func(t *testing.T) {
			opts := options(t, t.TempDir(), "key")
			s := open(opts)
			fill(t, s)
			raw, err := s.open(opts.Path, os.OpenFile)
			must.NoError(t, err)
			must.NoError(t, raw.setHeader(append(binary.BigEndian.AppendUint32(nil, 1), keyCheck(opts.Sealer)...)))
			must.NoError(t, raw.Close())

			s = open(opts)
			s.Close()
			must.Eq(t, 200, s.values())
			must.Eq(t, Health{}, s.Health())
			raw, err = s.open(opts.Path, os.OpenFile)
			must.NoError(t, err)
			defer raw.Close()
			must.Eq(t, newHeader(opts.Sealer), raw.header())
		})
	}
}

func TestAFileUnderAFormerKeyIsSealedAgain(t *testing.T) {
	for name, open := range kinds {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			old, opts := options(t, dir, "old"), options(t, dir, "new")
			fill(t, open(old))
			for _, opts.Former = range [][]*seal.Sealer{{old.Sealer}, nil} {
				s := open(opts)
				must.True(t, s.Sync())
				s.Close()
				must.Eq(t, 200, s.values())
			}
			mustStartAfresh(t, open, old, "another key")
		})
	}
}

func TestAPowerCutInAMigrationLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		old, opts, cut := options(t, dir, "old"), options(t, dir, "new"), options(t, t.TempDir(), "new")
		fill(t, kinds["table"](old))
		opts.Former, cut.Former = []*seal.Sealer{old.Sealer}, []*seal.Sealer{old.Sealer}

		disk, resume := &faultyDisk{}, make(chan error)
		disk.fault = func() error {
			if disk.writes == 0 {
				return nil
			}
			return <-resume
		}
		table := disk.table(opts)
		synctest.Wait()
		for _, suffix := range []string{"", ".behind"} {
			data, err := os.ReadFile(opts.Path + suffix)
			must.NoError(t, err)
			must.NoError(t, os.WriteFile(cut.Path+suffix, data, 0o600))
		}
		close(resume)
		time.Sleep(time.Second)
		table.Close()

		must.MapLen(t, 200, onDisk(cut))
		must.SliceEmpty(t, copies(t, cut))
	})
}

func TestAHistoryWaitsForItsKey(t *testing.T) {
	dir := t.TempDir()
	run := func(key, record string, former ...*seal.Sealer) (records []string) {
		opts := options(t, dir, key)
		opts.History, opts.Former = true, former
		log := OpenLog[string](opts)
		defer log.Close()
		log.Append(record)
		for _, e := range log.Entries() {
			records = append(records, e.Record)
		}
		return records
	}
	run("usual", "a")
	must.Eq(t, []string{"b"}, run("spare", "b"))
	must.Eq(t, []string{"b", "c"}, run("spare", "c"))
	must.Eq(t, []string{"a", "b", "c", "d"}, run("usual", "d", options(t, dir, "spare").Sealer))
	must.Eq(t, []string{"a", "b", "c", "d", "e"}, run("usual", "e"))
	must.SliceEmpty(t, copies(t, options(t, dir, "usual")))
}
