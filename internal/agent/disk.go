package agent

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/services"
	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/internal/status"
)

const (
	cacheFile   = "cache.db"
	journalFile = "journal.db"
	queueFile   = "queue.db"
)

// disk is Holdover's place on the node. Whatever is wrong with it, Nomad starts.
type disk struct {
	lock *os.File
	dirs

	sealer    *seal.Sealer // nil without a usable key
	former    []*seal.Sealer
	bootKey   *seal.BootKey
	keySource string
	problem   string // why nothing is stored at all

	locked   durable.Locked // the cache, while the TPM is away
	unlocked bool           // the cache has come back from there at this start

	cache   *durable.File
	journal *durable.Log[status.Record]
	queue   *durable.Log[services.Write]
}

func openDisk(config *nomadconfig.Config, log hclog.Logger) (*disk, error) {
	home := rundir.Home(config.DataDir)
	d := &disk{keySource: seal.SourceNone, bootKey: &seal.BootKey{Dir: rundir.MemoryOf(os.Geteuid(), config.DataDir)}}
	if err := d.takeLock(config.DataDir); err != nil {
		return nil, err
	}
	homeErr := rundir.Bounded(func() error { return errors.Join(rundir.Make(home), tryWriting(home)) })
	if err := d.chooseDirs(config.DataDir, homeErr, log); err != nil {
		_ = d.lock.Close()
		return nil, err
	}

	keys, err := seal.Keys{}, homeErr
	if !errors.Is(homeErr, rundir.ErrHung) {
		keys, err = d.findKeys(config, log)
	}
	if err == nil {
		d.sealer, d.former, d.keySource = keys.Sealer, keys.Former, keys.Source
	} else {
		d.problem = err.Error()
		log.Error("storage is NOT DURABLE: the cache is in memory only", "error", err)
	}
	d.openFiles(home, keys, log)
	return d, nil
}

func (d *disk) findKeys(config *nomadconfig.Config, log hclog.Logger) (seal.Keys, error) {
	keys, err := seal.Find(seal.PlacesOf(config.DataDir, config.Settings.StaleKeyFile, os.Getenv), log)
	home := rundir.Home(config.DataDir)
	d.locked.Options = durable.Options{Path: filepath.Join(home, cacheFile), Sealer: keys.Sealer, Former: keys.Former, Log: log}
	d.lockOrUnlock(keys.TPMAway, log)
	if err != nil {
		// This run cannot keep these files current, so no later one may trust them.
		// The journal does not go out of date, and waits for the key.
		_ = rundir.Bounded(func() error {
			return errors.Join(durable.Remove(filepath.Join(home, cacheFile)), durable.Remove(filepath.Join(home, queueFile)))
		})
	}
	return keys, err
}

func (d *disk) openFiles(home string, keys seal.Keys, log hclog.Logger) {
	at := func(name string) durable.Options {
		return durable.Options{Path: filepath.Join(home, name), Sealer: keys.Sealer, Former: keys.Former, Log: log, History: name == journalFile}
	}
	var opening sync.WaitGroup
	opening.Go(func() { d.cache = durable.Open(at(cacheFile)) })
	opening.Go(func() { d.journal = durable.OpenLog[status.Record](at(journalFile)) })
	opening.Go(func() { d.queue = durable.OpenLog[services.Write](at(queueFile)) })
	opening.Wait()

	// A former key stays until no file needs it, so a power cut now loses nothing.
	unfinished := func(f *durable.File) bool { return f.Health().Problem != "" || !f.Erase() }
	if len(keys.Spent) == 0 || slices.ContainsFunc(d.files(), unfinished) {
		return
	}
	for _, path := range keys.Spent {
		if err := rundir.Bounded(func() error { return rundir.Remove(path) }); err != nil {
			log.Warn("cannot delete a key that is no longer used", "error", err)
		}
	}
}

// takeLock locks the data directory itself, which needs no write.
func (d *disk) takeLock(dataDir string) (err error) {
	// Tasks of other users must be able to pass through it, as Nomad has it.
	if err = os.MkdirAll(dataDir, 0o755); err == nil {
		d.lock, err = os.Open(dataDir)
	}
	if err != nil {
		return fmt.Errorf("cannot use data_dir: %w; create it for this user, or name another", err)
	}
	if errors.Is(syscall.Flock(int(d.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK) {
		_ = d.lock.Close()
		return fmt.Errorf("another Holdover is already running on data_dir %s; stop it, or give this agent its own data_dir", dataDir)
	}
	return nil
}

func (d *disk) files() []*durable.File { return []*durable.File{d.cache, d.journal.File, d.queue.File} }

func (d *disk) close() {
	var closing sync.WaitGroup
	for _, f := range d.files() {
		closing.Go(f.Close)
	}
	closing.Wait()
	d.locked.Gone()
	d.bootKey.Restore()
	d.spare.Release()
	_ = d.lock.Close()
}
