package logging

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

func TestDurationsAreText(t *testing.T) {
	for json, want := range map[bool][]string{
		false: {"holdover.gate: stale:", "age=1m33s", "limit=72h\n"},
		true:  {`"@module":"holdover.gate"`, `"age":"1m33s"`, `"limit":"72h"`},
	} {
		var stdout strings.Builder
		New(&nomadconfig.Config{LogJSON: json}, &stdout).Named("gate").With("age", 93*time.Second).Info("stale", "limit", 72*time.Hour)
		must.Eq(t, 1, strings.Count(stdout.String(), "\n"))
		for _, text := range want {
			must.StrContains(t, stdout.String(), text)
		}
	}
}

func TestANewLevelReachesEveryNamedLogger(t *testing.T) {
	var stdout strings.Builder
	log := New(&nomadconfig.Config{LogLevel: "OFF"}, &stdout)
	gate := log.Named("gate")
	gate.Error("hidden")
	log.SetLevel(hclog.Debug)
	gate.Trace("hidden")
	gate.Debug("shown")
	must.StrNotContains(t, stdout.String(), "hidden")
	must.StrContains(t, stdout.String(), "shown")
}

func TestLinesFollowNomadsRotation(t *testing.T) {
	path := filepath.Join(t.TempDir(), "nomad.log")
	must.NoError(t, os.WriteFile(path, []byte("Nomad's line\n"), 0o600))
	log := New(&nomadconfig.Config{LogFile: path}, new(strings.Builder))
	log.Info("before")
	must.NoError(t, os.Rename(path, path+".1"))
	log.Info("after")
	for file, want := range map[string]string{path + ".1": `^Nomad's line\n.*before\n$`, path: `^.*after\n$`} {
		text, err := os.ReadFile(file)
		must.NoError(t, err)
		must.RegexMatch(t, regexp.MustCompile(want), string(text))
	}
}

func TestAFileThatCannotBeWrittenIsReportedOnceAndTriedAgain(t *testing.T) {
	var stdout strings.Builder
	path := filepath.Join(t.TempDir(), "missing", "nomad.log")
	log := New(&nomadconfig.Config{LogFile: path}, &stdout)
	log.Info("one")
	log.Info("two")
	must.Eq(t, 1, strings.Count(stdout.String(), path))
	must.StrContains(t, stdout.String(), "holdover: two")
	must.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
	log.Info("three")
	must.FileContains(t, path, "three")
}

func TestSyslogGetsNomadsTagFacilityAndPriorities(t *testing.T) {
	for json, want := range map[bool]string{
		false: `^<156>.* nomad\[\d+\]: holdover: away: for=2m\n$`, // LOCAL3 and WARNING
		true:  `^<156>.* nomad\[\d+\]: \{"@level":"warn".*"for":"2m"\}\n$`,
	} {
		path := filepath.Join(t.TempDir(), "s")
		log := newLogger(&nomadconfig.Config{LogJSON: json}, new(strings.Builder), &syslog{network: "unixgram", address: path, facility: "local3", json: json})
		log.Info("the daemon is not there yet")
		daemon, err := net.ListenPacket("unixgram", path)
		must.NoError(t, err)
		defer daemon.Close()

		log.Warn("away", "for", 2*time.Minute)
		must.NoError(t, daemon.SetReadDeadline(time.Now().Add(time.Minute)))
		message := make([]byte, 1024)
		n, _, err := daemon.ReadFrom(message)
		must.NoError(t, err)
		must.RegexMatch(t, regexp.MustCompile(want), string(message[:n]))
	}
}
