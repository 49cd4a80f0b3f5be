package privatedir

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

var app = servicecache.Owner{AllocID: "alloc", Task: "app"}

// newDirs returns the Dirs of a node with one task, and that task's private directory.
func newDirs(t *testing.T) (_ *Dirs, private string) {
	sealer, err := seal.New([]byte("a key for tests only"))
	must.NoError(t, err)
	d := &Dirs{AllocDir: t.TempDir(), BootID: "first", Sealer: sealer, Log: hclog.NewNullLogger()}
	private = filepath.Join(d.AllocDir, app.AllocID, app.Task, "private")
	must.NoError(t, os.MkdirAll(private, 0o700))
	return d, private
}

func (d *Dirs) all() map[string]string {
	files := map[string]string{}
	d.Each(func(_ servicecache.Owner, name string, content []byte) { files[name] = string(content) })
	return files
}

func TestAFileIsSealedAndEndsWithTheBoot(t *testing.T) {
	d, private := newDirs(t)
	nomads := filepath.Join(private, "vault_token")
	must.NoError(t, os.WriteFile(nomads, nil, 0o600))
	d.Write(app, "answer", []byte("older"))
	d.Write(app, "answer", []byte("swordfish"))
	must.Eq(t, map[string]string{"answer": "swordfish"}, d.all())
	raw, err := os.ReadFile(filepath.Join(private, prefix+"answer"))
	must.NoError(t, err)
	must.StrNotContains(t, string(raw), "swordfish")

	d.BootID = "second"
	_, ok := d.Read(app, "answer")
	must.False(t, ok)
	must.MapEmpty(t, d.all())
	must.FileNotExists(t, filepath.Join(private, prefix+"answer"))
	must.FileExists(t, nomads)
}

func TestAFileCountsOnlyUnderItsOwnTaskAndName(t *testing.T) {
	d, private := newDirs(t)
	d.Write(app, "answer", []byte("one"))
	other := filepath.Join(d.AllocDir, app.AllocID, "other", "private")
	must.NoError(t, os.MkdirAll(other, 0o700))
	must.NoError(t, os.Link(filepath.Join(private, prefix+"answer"), filepath.Join(other, prefix+"answer")))
	must.NoError(t, os.Rename(filepath.Join(private, prefix+"answer"), filepath.Join(private, prefix+"renamed")))
	must.MapEmpty(t, d.all())
}

func TestWhatATaskLeavesInAFilesPlaceIsNeitherFollowedNorWaitedFor(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside")
	must.NoError(t, os.WriteFile(outside, []byte("untouched"), 0o600))
	for kind, leave := range map[string]func(path string) error{
		"a link": func(path string) error { return os.Symlink(outside, path) },
		"a FIFO": func(path string) error { return unix.Mkfifo(path, 0o600) },
	} {
		d, private := newDirs(t)
		for _, name := range []string{"answer", "next"} {
			must.NoError(t, leave(filepath.Join(private, prefix+name)))
		}
		_, ok := d.Read(app, "answer")
		must.False(t, ok, must.Sprint(kind))
		d.Write(app, "answer", []byte("one"))
		must.Eq(t, map[string]string{"answer": "one"}, d.all(), must.Sprint(kind))
		content, err := os.ReadFile(outside)
		must.NoError(t, err)
		must.Eq(t, "untouched", string(content))
	}
}

func TestADirectoryThatIsALinkOutOfTheAllocationIsNotWrittenTo(t *testing.T) {
	d, private := newDirs(t)
	outside := t.TempDir()
	must.NoError(t, os.Remove(private))
	must.NoError(t, os.Symlink(outside, private))
	d.Write(app, "answer", []byte("one"))
	files, err := os.ReadDir(outside)
	must.NoError(t, err)
	must.SliceEmpty(t, files)
}

func TestNomadsMountGrowsForALargeAnswerAndKeepsItsFlags(t *testing.T) {
	d, private := newDirs(t)
	if err := unix.Mount("tmpfs", private, "tmpfs", unix.MS_NOEXEC, "size=1m"); err != nil {
		t.Skip("cannot mount a tmpfs:", err)
	}
	t.Cleanup(func() { must.NoError(t, unix.Unmount(private, 0)) })
	var fs unix.Statfs_t
	for i := range 4 {
		large := bytes.Repeat([]byte{byte(i)}, 5<<20)
		d.Write(app, "answer", large)
		got, _ := d.Read(app, "answer")
		must.True(t, bytes.Equal(large, got))
		must.NoError(t, unix.Statfs(private, &fs))
		must.NonZero(t, fs.Flags&unix.MS_NOEXEC)
		must.GreaterEq(t, nomadsRoom-fs.Bsize, int64(fs.Bavail)*fs.Bsize)
	}
	must.Less(t, 12<<20, int64(fs.Blocks)*fs.Bsize, must.Sprint("it needs room for only the old answer and the new"))
}
