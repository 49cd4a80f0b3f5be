package api

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/rundir"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func makeHome(t *testing.T, dataDir string) string {
	t.Helper()
	must.NoError(t, os.MkdirAll(rundir.Home(dataDir), 0o700))
	return rundir.Home(dataDir)
}

// leaveSocket does what a killed agent does.
func leaveSocket(t *testing.T, dir string) {
	t.Helper()
	l, err := Listen(dir)
	must.NoError(t, err)
	l.(listener).Listener.(*net.UnixListener).SetUnlinkOnClose(false)
	must.NoError(t, l.Close())
}

func TestOrdersReachTheNode(t *testing.T) {
	dataDir := t.TempDir()
	node, client, ctx := serve(t, makeHome(t, dataDir)), NewClient(dataDir), t.Context()

	result, err := client.Purge(ctx, PurgeRequest{AllocID: "CD"})
	must.NoError(t, err)
	must.Eq(t, PurgeResult{AllocID: "cd33", Dropped: 2, Durable: true}, result)
	_, err = client.Purge(ctx, PurgeRequest{All: true})
	must.NoError(t, err)
	_, err = client.Drill(ctx, structs.KindVault, "eu/west", 1500*time.Millisecond)
	must.NoError(t, err)
	_, err = client.Drill(ctx, "", "", 0)
	must.NoError(t, err)
	_, err = client.DrillWithRestart(ctx, structs.KindNomad, "", time.Minute)
	must.NoError(t, err)

	must.Eq(t, []string{`purge "cd33"`, `purge ""`, `drill "vault" "eu/west" 1.5s`, `drill "" "" 0s`, `drill and restart "nomad" "" 1m0s`}, node.noted())
}

func TestRefusalsKeepTheirCandidates(t *testing.T) {
	dataDir := t.TempDir()
	serve(t, makeHome(t, dataDir))
	_, err := NewClient(dataDir).Allocation(t.Context(), "ab")
	refusal, ok := errors.AsType[*Error](err)
	must.True(t, ok)
	must.Eq(t, []Candidate{{ID: "ab11", JobID: "web"}, {ID: "ab22", JobID: "web"}}, refusal.Candidates)
}

func TestTheSocketIsPrivateAndCleanedUpAtAnyDepth(t *testing.T) {
	for _, name := range []string{"d", strings.Repeat("d", 200)} {
		dataDir := filepath.Join(t.TempDir(), name)
		home := makeHome(t, dataDir)
		socket := filepath.Join(home, "api.sock")
		leaveSocket(t, home)

		t.Run("serving", func(t *testing.T) {
			serve(t, home)
			must.FileMode(t, socket, os.ModeSocket|0o600)
			_, err := Listen(home)
			must.ErrorContains(t, err, "another agent answers")

			status, err := NewClient(dataDir).Status(t.Context())
			must.NoError(t, err)
			must.Eq(t, "test", status.Version)
		})
		must.FileNotExists(t, socket)
	}
}

func TestTheSpareDirectoryIsTriedSecond(t *testing.T) {
	dataDir := t.TempDir()
	leaveSocket(t, makeHome(t, dataDir))
	spare := rundir.Spare(dataDir)
	must.NoError(t, rundir.Make(spare))
	t.Cleanup(func() { must.NoError(t, os.RemoveAll(spare)) })
	serve(t, spare)

	_, err := NewClient(dataDir).Status(t.Context())
	must.NoError(t, err)
}

func TestAnAbsentAgentIsExplained(t *testing.T) {
	dataDir := filepath.Join(t.TempDir(), "data")
	failure := func() string {
		_, err := NewClient(dataDir).Status(t.Context())
		must.Error(t, err)
		return err.Error()
	}
	must.StrHasPrefix(t, "there is no data directory "+dataDir, failure())
	home := makeHome(t, dataDir)
	must.StrHasPrefix(t, "the agent is not running: there is no", failure())
	leaveSocket(t, home)
	must.StrHasPrefix(t, "the agent is not running: nothing listens", failure())

	// Modes do not stop root, which tests may run as.
	must.ErrorContains(t, explain(dataDir, os.NewSyscallError("connect", syscall.EACCES)), "sudo")
}

func TestAStuckAgentTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		defer func() { must.NoError(t, theirs.Close()) }()
		client := NewClientOver("/data", func(context.Context) (net.Conn, error) { return ours, nil })

		start := time.Now()
		_, err := client.Status(t.Context())
		must.ErrorContains(t, err, "did not answer in time")
		must.Eq(t, callTimeout, time.Since(start))
	})
}
