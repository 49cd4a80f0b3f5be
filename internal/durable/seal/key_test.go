package seal

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

const material = "0123456789abcdef0123456789abcdef"

func write(t *testing.T, dir, name, content string) string {
	path := filepath.Join(dir, name)
	must.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func fingerprint(t *testing.T, wantSource, keyFile, credentials, home string) string {
	t.Helper()
	sealer, source, err := Load(keyFile, credentials, home)
	must.NoError(t, err)
	must.Eq(t, wantSource, source)
	return string(sealer.Hide("x"))
}

func TestKeySourcesRankInOrder(t *testing.T) {
	home, credentials := t.TempDir(), t.TempDir()
	generated := fingerprint(t, SourceGenerated, "", credentials, home)
	must.Eq(t, generated, fingerprint(t, SourceGenerated, "", "", home))
	must.FileMode(t, filepath.Join(home, "key"), 0o600)

	write(t, credentials, "holdover-key", material)
	systemd := fingerprint(t, SourceSystemd, "", credentials, home)
	must.NotEq(t, generated, systemd)
	must.NotEq(t, systemd, fingerprint(t, SourceFile, write(t, home, "mine", "other"+material), credentials, home))
}

func TestAKeyIsTheSameHoweverItWasSaved(t *testing.T) {
	dir := t.TempDir()
	clean := fingerprint(t, SourceFile, write(t, dir, "key", material), "", dir)
	for _, saved := range []string{material + "\n", material + "\r\n\r\n", "\ufeff" + material} {
		must.Eq(t, clean, fingerprint(t, SourceFile, write(t, dir, "key", saved), "", dir))
	}
}

func TestAKeyFileThatHasVanishedIsMadeAnew(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run", "key")
	first := fingerprint(t, SourceFile, path, "", "")
	must.Eq(t, first, fingerprint(t, SourceFile, path, "", ""))
	must.NoError(t, os.Remove(path))
	must.NotEq(t, first, fingerprint(t, SourceFile, path, "", ""))
}

func TestAShortKeyIsReplacedOnlyIfItIsOurs(t *testing.T) {
	dir := t.TempDir()
	path := write(t, dir, "key", "hunter2")
	_, source, err := Load(path, "", dir)
	must.ErrorContains(t, err, "needs at least 16")
	must.StrNotContains(t, err.Error(), "hunter2")
	must.Eq(t, SourceNone, source)
	must.FileContains(t, path, "hunter2")

	fingerprint(t, SourceGenerated, "", "", dir)
}
