package command

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/cli"
	"github.com/posener/complete"
	"github.com/shoenig/test/must"
)

func TestHelpAndTheManualCoverEveryFlag(t *testing.T) {
	manual, err := os.ReadFile("../website/commands.md")
	must.NoError(t, err)
	for name, command := range commands(meta{}) {
		got := session{}.run(append(strings.Fields(name), "-help")...)
		must.Zero(t, got.code)
		must.StrContains(t, got.stdout, "Usage: holdover "+name)
		must.StrContains(t, string(manual), "holdover "+name)
		if c, ok := command.(cli.CommandAutocomplete); ok && name != "agent" && name != "job check" {
			for flag := range c.AutocompleteFlags() {
				must.StrContains(t, got.stdout, "\n  "+flag)
				must.StrContains(t, string(manual), flag)
			}
		}
	}
}

func TestFlagsStandAnywhereUntilTwoDashes(t *testing.T) {
	var m meta
	rest, err := m.parse(m.flagSet("x"), []string{"a", "-verbose", "b", "-t", "{{.}}", "--", "-json", "-c"})
	must.NoError(t, err)
	must.Eq(t, []string{"a", "b", "-json", "-c"}, rest)
	must.True(t, m.verbose)
	must.Eq(t, "{{.}}", m.template)
}

func TestMisuseNamesTheHelp(t *testing.T) {
	for _, args := range [][]string{{"status", "-bogus"}, {"status", "extra"}, {"status", "-json", "-t=x"}, {"alloc", "status"}, {"config", "validate"}, {"config", "split"}} {
		got := session{}.run(args...)
		must.Eq(t, 1, got.code)
		must.StrContains(t, got.stderr, `see "holdover `+args[0])
	}
}

func TestVersionHasEverySpelling(t *testing.T) {
	for _, word := range []string{"version", "-version", "-v"} {
		must.Eq(t, ran{stdout: versionLine() + "\n"}, session{}.run(word))
	}
}

func TestTheDataDirComesFromFlagThenVariableThenNomad(t *testing.T) {
	configDir := t.TempDir()
	t.Setenv(dataDirVariable, "")
	_, err := findDataDir("", configDir)
	must.ErrorContains(t, err, "-data-dir or HOLDOVER_DATA_DIR")

	finds := func(given, want string) {
		dir, err := findDataDir(given, configDir)
		must.NoError(t, err)
		must.Eq(t, want, dir)
	}
	must.NoError(t, os.WriteFile(filepath.Join(configDir, "a.hcl"), []byte(`data_dir = "/file"`), 0o600))
	finds("", "/file")
	t.Setenv(dataDirVariable, "/variable")
	finds("", "/variable")
	finds("/flag", "/flag")
}

func TestCommandsReachARealSocket(t *testing.T) {
	must.Zero(t, session{}.run("status", "-data-dir", newFakeNode().listen(t)).code)

	got := session{}.run("status", "-data-dir", t.TempDir())
	must.Eq(t, 1, got.code)
	must.StrContains(t, got.stderr, "the agent is not running")
}

func TestAllocationIDsComplete(t *testing.T) {
	dataDir := newFakeNode().listen(t)
	t.Setenv(dataDirVariable, t.TempDir())
	predict := func(typed ...string) []string {
		return new(allocStatusCommand).AutocompleteArgs().Predict(complete.Args{Completed: typed, Last: "ab1"})
	}
	must.SliceEmpty(t, predict())
	must.Eq(t, []string{webAlloc}, predict("-data-dir="+dataDir))
	must.Eq(t, []string{webAlloc}, predict("--data-dir", dataDir))
}
