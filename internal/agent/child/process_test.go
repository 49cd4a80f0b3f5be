package child

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"
)

func TestExitCodeIsNomads(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t)
	n.tell("exit 7")
	must.Eq(t, 7, n.exitCode())
	must.FileNotExists(t, n.notifyAddress)
}

func TestDeathBySignal(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t)
	must.NoError(t, syscall.Kill(n.nomadPID, syscall.SIGKILL))
	must.Eq(t, 137, n.exitCode())
}

func TestNomadDiesWithUs(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t)
	must.NoError(t, n.cmd.Process.Kill())
	must.Eq(t, "", n.rest())
}

func TestNomadIsOutOfTheTerminalsReach(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t)
	session, err := unix.Getsid(n.nomadPID)
	must.NoError(t, err)
	must.Eq(t, n.nomadPID, session)
}

func TestEachSignalArrivesOnce(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t)
	for _, sig := range []syscall.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGQUIT} {
		n.signal(sig)
		must.Eq(t, "nomad got "+sig.String(), n.line())
	}

	n.signal(syscall.SIGHUP)
	must.Eq(t, "holdover reload", n.line())
	must.Eq(t, "nomad got hangup", n.line())

	n.signal(syscall.SIGINT)
	must.SliceContainsAll(t, []string{"nomad got interrupt", "holdover stopping"}, []string{n.line(), n.line()})

	// While Nomad leaves, neither hook runs again.
	for _, sig := range []syscall.Signal{syscall.SIGTERM, syscall.SIGHUP} {
		n.signal(sig)
		must.Eq(t, "nomad got "+sig.String(), n.line())
	}
	n.tell("exit 0")
	must.Eq(t, "", n.rest())
}

func TestSuspendAndResume(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t)
	n.signal(syscall.SIGTSTP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(n.cmd.Process.Pid, &status, syscall.WUNTRACED, nil)
	must.NoError(t, err)
	must.True(t, status.Stopped())

	n.signal(syscall.SIGCONT)
	must.Eq(t, "nomad got continued", n.line())
}

func TestReloadWaitsUntilNomadIsReady(t *testing.T) {
	t.Parallel()
	n := startNode(t, "as-holdover")
	n.signal(syscall.SIGHUP)
	must.StrContains(t, n.line(), "still starting")
	n.tell("ready")
	must.Eq(t, "holdover reload", n.line())
	must.Eq(t, "nomad got hangup", n.line())
}

func TestReloadBeforeRunIsKept(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t, "EARLY_HUP=1")
	must.False(t, n.ignoresSignals)
	must.Eq(t, "holdover reload", n.line())
	must.Eq(t, "nomad got hangup", n.line())
}

func TestReloadWithoutSystemd(t *testing.T) {
	t.Parallel()
	n := startNode(t, "as-holdover", "EARLY_HUP=1", notifySocketEnv+"=")
	n.tell("ready")
	must.Eq(t, "holdover reload", n.line())
	must.Eq(t, "nomad got hangup", n.line())
}

func TestFailedReloadSatisfiesSystemd(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t, "BAD_RELOAD=1")
	n.signal(syscall.SIGHUP)
	must.StrHasPrefix(t, "RELOADING=1\nMONOTONIC_USEC=", n.notification())
	must.Eq(t, "READY=1", n.notification())
	must.Eq(t, "holdover reload", n.line())
	must.StrContains(t, n.line(), "bad file")

	n.signal(syscall.SIGUSR1)
	must.Eq(t, "nomad got "+syscall.SIGUSR1.String(), n.line())
}

func TestLogWithNoReader(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t, "BAD_RELOAD=1")
	must.NoError(t, n.stdout.Close())
	n.signal(syscall.SIGHUP)
	must.StrHasPrefix(t, "RELOADING=1", n.notification())
	n.tell("exit 3")
	must.Eq(t, 3, n.exitCode())
}

func TestOnlyNomadMayNotify(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t)
	task, err := net.Dial("unixgram", n.notifyAddress)
	must.NoError(t, err)
	_, err = task.Write([]byte("STATUS=from a task"))
	must.NoError(t, err)
	must.NoError(t, task.Close())

	n.tell("notify STOPPING=1")
	must.Eq(t, "STOPPING=1", n.notification())
}

func TestUnusableRuntimeDir(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t, "RUNTIME_DIR="+t.TempDir()+strings.Repeat("/long", 30))
	must.StrHasPrefix(t, "@", n.notifyAddress)
}

// It is not parallel: beside other tests, QEMU hangs in a child whose exec has failed.
func TestStartFailure(t *testing.T) {
	code, err := Process{Path: t.TempDir() + "/nomad", RuntimeDir: t.TempDir()}.Run()
	must.Eq(t, 1, code)
	must.ErrorContains(t, err, "-nomad-bin")
}

func TestKillGivesNomadNoChanceToDrain(t *testing.T) {
	t.Parallel()
	n := startReadyNode(t, "KILL_AT_RELOAD=1")
	n.signal(syscall.SIGHUP)
	rest := n.rest()
	must.StrContains(t, rest, ErrKilled.Error())
	must.StrNotContains(t, rest, "nomad got")
}
