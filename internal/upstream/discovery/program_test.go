package discovery

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/shoenig/test/must"
)

const provider = `provider=aws tag_value="a  b" secret_access_key=` + secret

// install makes a script the only program on PATH.
func install(t *testing.T, name, script string) {
	t.Helper()
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

func TestExec(t *testing.T) {
	install(t, "servers", `echo "$2"; echo '"::1"' "$1"`)
	servers, err := newFinder("exec=servers 127.0.0.2  127.0.0.3").Find(t.Context())
	must.NoError(t, err)
	must.Eq(t, []string{"127.0.0.3:4647", "[::1]:4647", "127.0.0.2:4647"}, servers)

	_, err = newFinder("exec= ").Find(t.Context())
	must.ErrorContains(t, err, "no program")

	_, err = newFinder("exec=servers " + secret).Find(t.Context())
	must.ErrorContains(t, err, "not an IP address")
	must.StrNotContains(t, err.Error(), secret)
}

func TestProvider(t *testing.T) {
	install(t, "discover", `[ "$#:$1:$2:$3" = '3:-q:addrs:`+provider+`' ] && echo 127.0.0.3 nomad.test:5000`)
	f := newFinder(provider)
	must.NoError(t, f.Check())
	servers, err := f.Find(t.Context())
	must.NoError(t, err)
	must.Eq(t, []string{"127.0.0.3:4647", "127.0.0.2:5000", "[::1]:5000"}, servers)
}

func TestProviderFailuresKeepTheSecret(t *testing.T) {
	for script, want := range map[string]string{
		`echo "$@" >&2; exit 3`:           "exit status 3",
		`echo "$@"`:                       "not an address",
		`echo`:                            "no servers",
		`while printf %9999s; do :; done`: "provider=aws",
	} {
		install(t, "discover", script)
		var log bytes.Buffer
		f := newFinder(provider)
		f.Log = hclog.New(&hclog.LoggerOptions{Output: &log, Level: hclog.Trace})
		_, err := f.Find(t.Context())
		must.ErrorContains(t, err, want)
		must.StrNotContains(t, err.Error()+log.String(), secret)
	}
}

func TestCheckNeedsDiscoverOnlyForProviders(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	must.NoError(t, newFinder("127.0.0.1", "exec=servers").Check())
	err := newFinder("127.0.0.1", provider).Check()
	must.ErrorContains(t, err, "go install")
	must.StrNotContains(t, err.Error(), secret)
}

func TestCancelEndsAScriptsChildren(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	must.NoError(t, syscall.Mkfifo(fifo, 0o600))
	install(t, "servers", `/bin/sleep 600 >"$1" & wait`)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() {
		_, err := newFinder("exec=servers " + fifo).Find(ctx)
		result <- err
	}()

	pipe, err := os.Open(fifo) // returns once the script's child runs
	must.NoError(t, err)
	cancel()
	must.ErrorIs(t, <-result, context.Canceled)
	_, err = io.ReadAll(pipe) // and this once it has ended
	must.NoError(t, err)
	must.NoError(t, pipe.Close())
}
