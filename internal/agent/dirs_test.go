package agent

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/rundir"
)

const consulToken = "a-token-in-the-configuration"

func rigWithAToken(t *testing.T) *rig {
	r := newRig(t)
	r.consulBlock = `token = "` + consulToken + `"`
	return r
}

func (r *rig) mustReload() {
	r.t.Helper()
	must.NoError(r.t, r.reload(r.args(), r.nomad("exit 0")))
}

func filesWithTheToken(t *testing.T, dir string) (paths []string) {
	must.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		if content, _ := os.ReadFile(path); strings.Contains(string(content), consulToken) {
			paths = append(paths, path)
		}
		return nil
	}))
	return paths
}

func TestNoTokenOfTheConfigurationIsInTheDataDirectory(t *testing.T) {
	r := rigWithAToken(t)
	must.NoError(t, os.MkdirAll(r.path("data/holdover/config/1"), 0o700))
	for _, leftByARelease := range []string{"config/1/nomad.hcl", "overlay.hcl", "123.tmp"} {
		r.write("data/holdover/"+leftByARelease, consulToken)
	}
	r.boot().mustReload()
	must.SliceEmpty(t, filesWithTheToken(t, r.path("data")))
	spare := rundir.Spare(r.path("data"))
	must.SliceLen(t, 1, filesWithTheToken(t, spare))
	must.DirMode(t, spare, fs.ModeDir|0o700)

	other := rigWithAToken(t).boot()
	other.mustReload()
	must.StrContains(t, other.overlay(), other.addresses.RPC)
	other.stop()
	must.StrContains(t, r.overlay(), r.addresses.RPC)
	r.stop()
	must.DirNotExists(t, spare)
}

func TestAReloadWritesAgainWhatACleanerHasDeleted(t *testing.T) {
	r := rigWithAToken(t).boot()
	r.mustReload()
	spare := rundir.Spare(r.path("data"))
	must.NoError(t, os.RemoveAll(spare))
	r.mustReload()
	must.SliceLen(t, 1, filesWithTheToken(t, spare))
	must.StrContains(t, r.overlay(), r.addresses.RPC)
	must.ErrorContains(t, (&rundir.Claim{Dir: spare}).Take(), "in use", must.Sprint("the new directory is locked too"))
}

func TestWithoutItsSpareDirectoryTheNodeRunsAndWarns(t *testing.T) {
	r := rigWithAToken(t)
	anothers := &rundir.Claim{Dir: rundir.Spare(r.path("data"))}
	must.NoError(t, anothers.Take())
	defer anothers.Release()
	r.boot().mustReload()
	must.StrContains(t, r.logs(), "copied into data_dir")
	must.SliceLen(t, 1, filesWithTheToken(t, r.path("data")))
	must.SliceEmpty(t, filesWithTheToken(t, anothers.Dir))
	r.stop()
	must.DirExists(t, anothers.Dir)
}
