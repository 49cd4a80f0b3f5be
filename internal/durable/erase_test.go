package durable

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

// traces finds the records of a store wherever they lie in its directory. It
// knows them by their nonces, without which the key opens nothing.
type traces struct {
	t      *testing.T
	opts   Options
	nonces map[string][]byte // by value
}

type tracedStore struct {
	backend
	*traces
}

func trace(t *testing.T) *traces {
	return &traces{t, options(t, t.TempDir(), "key"), map[string][]byte{}}
}

func (tr *traces) open(open opener) *File {
	return openFile(tr.opts, func(path string, file openFunc) (backend, error) {
		store, err := open(path, file)
		if err != nil {
			return nil, err
		}
		return tracedStore{store, tr}, nil
	})
}

func (s tracedStore) write(changes []change) error {
	for _, c := range changes {
		if _, value, err := unsealRecord(s.opts.Sealer, c); err == nil {
			s.nonces[string(value)] = c.sealed[:24]
		}
	}
	return s.backend.write(changes)
}

// readable counts the values with word in them that any file still has.
func (tr *traces) readable(word string) (n int) {
	synctest.Wait()
	paths, err := filepath.Glob(tr.opts.Path + "*")
	must.NoError(tr.t, err)
	var all []byte
	for _, path := range paths {
		data, err := os.ReadFile(path)
		must.NoError(tr.t, err)
		all = append(all, data...)
	}
	for value, nonce := range tr.nonces {
		if strings.Contains(value, word) && bytes.Contains(all, nonce) {
			n++
		}
	}
	return n
}

// churn leaves 10 values that are kept, and deletes or overwrites 20 that are gone.
func churn(t *testing.T, table *Table[string]) {
	for i := range 30 {
		word := []string{"kept", "gone", "gone"}[i%3]
		table.Set(positionName(uint64(i+1)), fmt.Sprint(word, i, strings.Repeat("x", i*i*20)))
	}
	must.True(t, table.Sync())
	for i := 0; i < 30; i += 3 {
		table.Delete(positionName(uint64(i + 2)))
		table.Set(positionName(uint64(i+3)), "new")
	}
	must.True(t, table.Sync())
}

func TestWhatIsDeletedOrOverwrittenIsErased(t *testing.T) {
	moments := map[string]func(*testing.T, *File){
		"at Erase":       func(t *testing.T, f *File) { must.True(t, f.Erase()) },
		"within minutes": func(*testing.T, *File) { time.Sleep(eraseAfter) },
		"at Close":       func(_ *testing.T, f *File) { f.Close() },
	}
	for kind, open := range map[string]opener{"table": openBolt, "log": openLogStore} {
		for moment, erase := range moments {
			t.Run(kind+"/"+moment, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					tr := trace(t)
					table := NewTable[string](tr.open(open), logTable)
					churn(t, table)
					must.Positive(t, tr.readable("gone"))

					erase(t, table.File)
					must.Zero(t, tr.readable("gone"))
					must.Eq(t, 10, tr.readable("kept"))
					table.Close()

					again := NewTable[string](tr.open(open), logTable)
					defer again.Close()
					must.Eq(t, table.All(), again.All())
				})
			})
		}
	}
}

func TestEraseTakesInWhatWasLeftForLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := trace(t)
		table := NewTable[string](tr.open(openBolt), "things")
		defer table.Close()
		churn(t, table)
		table.DeleteLater(positionName(1))
		must.True(t, table.Erase())
		must.Eq(t, 9, tr.readable("kept"))
	})
}

func TestWhatAKilledRunOrAnEarlierReleaseLeftIsErasedAtTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := trace(t)
		table := NewTable[string](tr.open(openBolt), "things")
		churn(t, table)
		killed, err := os.ReadFile(tr.opts.Path)
		must.NoError(t, err)
		table.Close()
		for _, suffix := range []string{"", ".behind", ".aside-20260101T000000Z", ".behind.aside-20260101T000000Z"} {
			must.NoError(t, os.WriteFile(tr.opts.Path+suffix, killed, 0o600))
		}

		defer tr.open(openBolt).Close()
		must.Zero(t, tr.readable("gone"))
		must.Eq(t, 10, tr.readable("kept"))
	})
}

func TestAFullDiskDoesNotKeepWhatWasDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, disk := trace(t), &faultyDisk{}
		table := NewTable[string](tr.open(func(path string, open openFunc) (backend, error) {
			store, err := openBolt(path, open)
			return faultyStore{store, disk}, err
		}), "things")
		churn(t, table)
		disk.set(full)
		table.Delete(positionName(1))
		time.Sleep(eraseAfter)
		must.Zero(t, tr.readable(""))
		must.False(t, table.Erase())

		disk.set(nil)
		time.Sleep(retryEvery + time.Second)
		table.Close()
		must.MapLen(t, 19, onDisk(tr.opts))
	})
}

func TestEraseGivesUpOnAHungDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, mended := &faultyDisk{}, make(chan error)
		table := disk.table(options(t, t.TempDir(), "key"))
		disk.set(func() error { return <-mended })
		table.Set("a", "1")
		must.False(t, table.Erase())
		close(mended)
		table.Close()
	})
}
