package seal

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
)

const material = "0123456789abcdef0123456789abcdef"

func write(t *testing.T, path, content string) string {
	must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// places are those of a machine with no TPM.
func places(t *testing.T) Places {
	return Places{Home: t.TempDir(), HostKeys: []string{filepath.Join(t.TempDir(), "holdover", "key")}}
}

func find(t *testing.T, wantSource string, p Places) Keys {
	t.Helper()
	keys, err := Find(p, hclog.NewNullLogger())
	must.NoError(t, err)
	must.Eq(t, wantSource, keys.Source)
	return keys
}

func mark(s *Sealer) string { return string(s.Hide("x")) }

func fingerprint(t *testing.T, wantSource string, p Places) string {
	t.Helper()
	return mark(find(t, wantSource, p).Sealer)
}

func TestKeySourcesRankInOrder(t *testing.T) {
	p := places(t)
	p.Credential = filepath.Join(t.TempDir(), "holdover-key")
	host := fingerprint(t, SourceHost, p)
	must.Eq(t, host, fingerprint(t, SourceHost, p))
	must.FileMode(t, p.HostKeys[0], 0o600)
	inHome, err := os.ReadDir(p.Home)
	must.NoError(t, err)
	must.SliceEmpty(t, inHome)

	write(t, p.Credential, material)
	systemd := find(t, SourceSystemd, p)
	must.NotEq(t, host, mark(systemd.Sealer))
	must.Eq(t, host, mark(systemd.Former[0]))
	must.SliceEmpty(t, systemd.Spent)

	p.KeyFile = write(t, filepath.Join(p.Home, "mine"), "other"+material)
	must.NotEq(t, mark(systemd.Sealer), fingerprint(t, SourceFile, p))
}

func TestTheHostKeyIsNeverInsideTheDataDirectory(t *testing.T) {
	hostKeys := func(dataDir string, env map[string]string) []string {
		return PlacesOf(dataDir, "", func(name string) string { return env[name] }).HostKeys
	}
	const system, users = "/var/lib/holdover/key", "/home/n/.local/state/holdover/key"
	home := map[string]string{"HOME": "/home/n"}
	must.Eq(t, []string{system}, hostKeys("/opt/nomad", nil))
	must.Eq(t, []string{system, users}, hostKeys("/var/lib/nomad", home))
	must.Eq(t, []string{system}, hostKeys("/home/n", home))
	must.Eq(t, []string{users}, hostKeys("/var/lib/holdover", home))
	must.Eq(t, []string{"/state/holdover/key"}, hostKeys("/opt/nomad", map[string]string{"XDG_STATE_HOME": "/state"}))
}

// closed returns a path at which not even root can make a file.
func closed(t *testing.T) string {
	return filepath.Join(write(t, filepath.Join(t.TempDir(), "file"), ""), "key")
}

func TestTheHostKeyGoesToTheFirstFolderThatTakesItAndStaysThere(t *testing.T) {
	p := places(t)
	p.HostKeys = []string{closed(t), p.HostKeys[0]}
	first := fingerprint(t, SourceHost, p)
	p.HostKeys[0] = filepath.Join(t.TempDir(), "key")
	must.Eq(t, first, fingerprint(t, SourceHost, p))
}

func TestAgentsThatStartTogetherShareOneHostKey(t *testing.T) {
	p, found := places(t), make([]string, 8)
	var agents sync.WaitGroup
	for i := range found {
		agents.Go(func() { found[i] = fingerprint(t, SourceHost, p) })
	}
	agents.Wait()
	for _, key := range found {
		must.Eq(t, fingerprint(t, SourceHost, p), key)
	}
}

func TestWithNoPlaceOutsideTheDataDirectoryOnlyAnOldKeyIsUsed(t *testing.T) {
	p := Places{Home: t.TempDir(), HostKeys: []string{closed(t)}}
	_, err := Find(p, hclog.NewNullLogger())
	must.ErrorContains(t, err, "set stale_key_file")

	write(t, p.oldKey(), material)
	must.SliceEmpty(t, find(t, SourceGenerated, p).Spent)
}

func TestTheOldKeyIsSpentUnlessTheOperatorNamesIt(t *testing.T) {
	p := places(t)
	write(t, p.oldKey(), material)
	keys := find(t, SourceHost, p)
	must.Eq(t, []string{p.oldKey()}, keys.Spent)
	must.NotEq(t, mark(keys.Sealer), mark(keys.Former[0]))

	p.KeyFile = filepath.Join(t.TempDir(), "link")
	must.NoError(t, os.Symlink(p.oldKey(), p.KeyFile))
	named := find(t, SourceFile, p)
	must.SliceEmpty(t, named.Spent)
	must.Eq(t, mark(keys.Former[0]), mark(named.Sealer))
}

func TestAKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	p := places(t)
	p.KeyFile = write(t, filepath.Join(t.TempDir(), "key"), material)
	clean := fingerprint(t, SourceFile, p)
	for _, saved := range []string{material + "\n", material + "\r\n\r\n", "\ufeff" + material} {
		write(t, p.KeyFile, saved)
		must.Eq(t, clean, fingerprint(t, SourceFile, p))
	}
}

func TestAKeyFileThatHasVanishedIsMadeAnew(t *testing.T) {
	p := places(t)
	p.KeyFile = filepath.Join(t.TempDir(), "run", "key")
	first := fingerprint(t, SourceFile, p)
	must.Eq(t, first, fingerprint(t, SourceFile, p))
	must.NoError(t, os.Remove(p.KeyFile))
	must.NotEq(t, first, fingerprint(t, SourceFile, p))
}

func TestAShortKeyIsReplacedOnlyIfItIsOurs(t *testing.T) {
	p := places(t)
	p.KeyFile = write(t, p.HostKeys[0], "hunter2")
	_, err := Find(p, hclog.NewNullLogger())
	must.ErrorContains(t, err, "needs at least 16")
	must.StrNotContains(t, err.Error(), "hunter2")
	must.FileContains(t, p.KeyFile, "hunter2")

	p.KeyFile = ""
	fingerprint(t, SourceHost, p)
}
