package durable

import (
	"os"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"
)

// faultyDisk is real bbolt behind a write that can fail, hang or panic.
type faultyDisk struct {
	mu     sync.Mutex
	fault  func() error
	writes int
	// perRecord is how long each record takes to read.
	perRecord time.Duration
}

type faultyStore struct {
	backend
	disk *faultyDisk
}

func (d *faultyDisk) set(fault func() error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = fault
}

func (d *faultyDisk) check(write int) error {
	d.mu.Lock()
	fault := d.fault
	d.writes += write
	d.mu.Unlock()
	if fault == nil {
		return nil
	}
	return fault()
}

func (d *faultyDisk) table(opts Options) *Table[string] {
	return NewTable[string](openFile(opts, func(path string, open openFunc) (backend, error) {
		if err := d.check(0); err != nil {
			return nil, err
		}
		store, err := openBolt(path, open)
		return faultyStore{store, d}, err
	}), "things")
}

func (s faultyStore) write(changes []change) error {
	if err := s.disk.check(1); err != nil {
		return err
	}
	return s.backend.write(changes)
}

func (s faultyStore) each(visit func(change) error) error {
	return s.backend.each(func(c change) error {
		time.Sleep(s.disk.perRecord)
		return visit(c)
	})
}

func full() error { return syscall.ENOSPC }

func onDisk(opts Options) map[string]string {
	table := NewTable[string](Open(opts), "things")
	defer table.Close()
	return table.All()
}

func TestAFullDiskCostsOnlyDurability(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, disk := options(t, t.TempDir(), "key"), &faultyDisk{}
		table := disk.table(opts)
		table.Set("a", "1")
		must.True(t, table.Sync())

		disk.set(full)
		table.Set("b", "2")
		must.False(t, table.Sync())
		must.StrContains(t, table.Health().Problem, "no space")
		must.MapLen(t, 2, table.All())

		disk.set(nil)
		time.Sleep(retryEvery + time.Second)
		must.True(t, table.Sync())
		table.Close()
		must.Eq(t, map[string]string{"a": "1", "b": "2"}, onDisk(opts))
	})
}

func TestADeletionThatMissedTheDiskDoesNotComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, disk := options(t, t.TempDir(), "key"), &faultyDisk{}
		table := disk.table(opts)
		table.Set("revoked", "1")
		must.True(t, table.Sync())
		disk.set(full)
		table.Delete("revoked")
		table.Close()

		table = NewTable[string](Open(opts), "things")
		defer table.Close()
		must.MapEmpty(t, table.All())
		must.StrContains(t, table.Health().Lost, "missed writes")
		must.SliceEmpty(t, copies(t, opts))
	})
}

func TestADiskThatIsFullFromTheStartLeavesNoLitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		opts, disk := options(t, dir, "key"), &faultyDisk{fault: full}
		table := disk.table(opts)
		table.Set("a", "1")
		time.Sleep(time.Minute)
		left, err := os.ReadDir(dir)
		must.NoError(t, err)
		must.SliceEmpty(t, left)

		disk.set(nil)
		time.Sleep(retryEvery + time.Second)
		table.Close()
		must.Eq(t, map[string]string{"a": "1"}, onDisk(opts))
	})
}

func TestAHungDiskIsWaitedForOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, disk, mended := options(t, t.TempDir(), "key"), &faultyDisk{}, make(chan error)
		table := disk.table(opts)
		disk.set(func() error { return <-mended })

		start := time.Now()
		for _, name := range []string{"a", "b", "c"} {
			table.Set(name, "1")
			must.False(t, table.Sync())
		}
		must.Eq(t, syncTimeout, time.Since(start))
		must.Eq(t, errSlow.Error(), table.Health().Problem)

		close(mended)
		synctest.Wait()
		must.True(t, table.Sync())
		table.Close()
		must.MapLen(t, 3, onDisk(opts))
	})
}

func TestADiskThatHangsAtTheStartDoesNotHoldItUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, mended := options(t, t.TempDir(), "key"), make(chan error)
		table := (&faultyDisk{}).table(opts)
		table.Set("old", "1")
		table.Close()

		start := time.Now()
		table = (&faultyDisk{fault: func() error { return <-mended }}).table(opts)
		must.Eq(t, openTimeout, time.Since(start))
		table.Set("new", "2")

		// What arrives late is out of date: this run could not have evicted it.
		close(mended)
		time.Sleep(retryEvery + time.Second)
		table.Close()
		must.Eq(t, map[string]string{"new": "2"}, onDisk(opts))
	})
}

func TestALoadThatMakesProgressIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := options(t, t.TempDir(), "key")
		fill(t, kinds["table"](opts))

		table := (&faultyDisk{perRecord: openTimeout - time.Second}).table(opts)
		defer table.Close()
		must.MapLen(t, 200, table.All())
		must.Eq(t, Health{}, table.Health())
	})
}

func TestDamageFoundWhileWritingStartsANewFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, disk := options(t, t.TempDir(), "key"), &faultyDisk{}
		table := disk.table(opts)
		table.Set("a", "1")
		must.True(t, table.Sync())
		disk.set(func() error { panic("invalid page type") })
		table.Set("b", "2")
		must.False(t, table.Sync())

		disk.set(nil)
		time.Sleep(retryEvery + time.Second)
		table.Close()
		must.MapLen(t, 2, onDisk(opts))
		must.SliceEmpty(t, copies(t, opts))
	})
}

func TestWhatIsLeftForLaterCostsNoWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts, disk := options(t, t.TempDir(), "key"), &faultyDisk{}
		table := disk.table(opts)
		table.SetLater("later", "1")
		time.Sleep(time.Hour)
		synctest.Wait()
		must.Eq(t, 0, disk.writes)

		table.Set("now", "1")
		must.True(t, table.Sync())
		table.Refresh("now", "as good")
		table.Close()
		must.Eq(t, 1, disk.writes)
		must.Eq(t, map[string]string{"later": "1", "now": "1"}, onDisk(opts))
	})
}
