package privatedir

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
)

// onDisk is newDirs for an agent that is not root. memory is what a reboot empties.
func onDisk(t *testing.T) (d *Dirs, private, memory string) {
	d, private = newDirs(t)
	var fs unix.Statfs_t
	must.NoError(t, unix.Statfs(private, &fs))
	if fs.Type == unix.TMPFS_MAGIC {
		t.Skip("TMPDIR is not on a disk")
	}
	memory, err := os.MkdirTemp("/dev/shm", "privatedir")
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, os.RemoveAll(memory)) })
	d.BootKey = &seal.BootKey{Dir: memory}
	return d, private, memory
}

func TestAnAnswerOnTheDiskCannotBeReadAfterARebootEvenWithTheKey(t *testing.T) {
	d, private, memory := onDisk(t)
	d.Write(app, "answer", []byte("swordfish"))
	d.Write(app, "empty", nil)
	d.BootKey = &seal.BootKey{Dir: memory}
	must.Eq(t, map[string]string{"answer": "swordfish", "empty": ""}, d.all())

	// The old boot's ID is no secret, so the reader keeps it.
	must.NoError(t, os.RemoveAll(memory))
	d.BootKey = &seal.BootKey{Dir: memory}
	must.FileExists(t, filepath.Join(private, prefix+"answer"))
	must.Eq(t, map[string]string{"empty": ""}, d.all())
}

func TestABootKeyThatIsDeletedUnderTheAgentIsRestored(t *testing.T) {
	d, _, memory := onDisk(t)
	d.Write(app, "answer", []byte("one"))
	must.NoError(t, os.RemoveAll(memory))
	d.BootKey.Restore()
	d.BootKey = &seal.BootKey{Dir: memory}
	must.Eq(t, map[string]string{"answer": "one"}, d.all())
}

func TestABootKeyIsNeverWrittenToADisk(t *testing.T) {
	d, _, _ := onDisk(t)
	d.BootKey = &seal.BootKey{Dir: filepath.Join(t.TempDir(), "memory")}
	d.Write(app, "answer", []byte("one"))
	must.MapEmpty(t, d.all())
	must.DirNotExists(t, d.BootKey.Dir)
}

func TestFilesOutlastAChangeOfKey(t *testing.T) {
	d, _ := newDirs(t)
	d.Write(app, "answer", []byte("one"))
	next, err := seal.New([]byte("another key for tests only"))
	must.NoError(t, err)
	d.Sealer, d.Former = next, []*seal.Sealer{d.Sealer}
	must.Eq(t, map[string]string{"answer": "one"}, d.all())
	d.Former = nil
	must.Eq(t, map[string]string{"answer": "one"}, d.all())
}

func TestAFailedWriteIsOneWarningForEachTask(t *testing.T) {
	d, private := newDirs(t)
	var logged bytes.Buffer
	d.Log = hclog.New(&hclog.LoggerOptions{Output: &logged})
	d.Write(servicecache.Owner{AllocID: "collected", Task: "app"}, "answer", []byte("one"))
	must.Eq(t, "", logged.String())

	must.NoError(t, os.Remove(private))
	other := servicecache.Owner{AllocID: app.AllocID, Task: "other"}
	must.NoError(t, os.Mkdir(filepath.Join(d.AllocDir, other.AllocID, other.Task), 0o700))
	for range 3 {
		d.Write(app, "answer", []byte("swordfish"))
		d.Write(other, "answer", []byte("swordfish"))
	}
	must.Eq(t, 2, strings.Count(logged.String(), "[WARN]"))
	must.StrNotContains(t, logged.String(), "swordfish")
}
