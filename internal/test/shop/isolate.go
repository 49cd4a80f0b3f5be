package shop

import (
	"bytes"
	"crypto/rand"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"syscall"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// cgroupVariable is set in an isolated process. It names the parent of its
// containers' cgroups, which no namespace keeps apart from the machine's.
const cgroupVariable = "TESTSHOP_CGROUP"

// isolated does not take the variable's word for it, since resetMachine would
// flush the machine's own firewall.
func isolated() bool {
	for _, namespace := range []string{"net", "mnt"} {
		own, _ := os.Readlink("/proc/self/ns/" + namespace)
		parents, err := os.Readlink(procFile(os.Getppid(), "ns/"+namespace))
		if err != nil || own == parents {
			return false
		}
	}
	return os.Getenv(cgroupVariable) != ""
}

// Isolate runs the body of a top-level test in a copy of the test's process
// that has network and mount namespaces of its own, and no way out of them.
func Isolate(t *testing.T, body func(*testing.T)) {
	t.Helper()
	if os.Getenv(cgroupVariable) != "" {
		must.True(t, isolated(), must.Sprintf("$%s is not for setting by hand", cgroupVariable))
		must.NoError(t, prepareMachine(t.Context()))
		body(t)
		return
	}
	must.Eq(t, 0, os.Geteuid(), must.Sprint("this test must run as root"))

	// These may need the network.
	holdover, err := cluster.BuildHoldover(t.Context())
	must.NoError(t, err)
	_, err = programs.CNIPath(t.Context())
	must.NoError(t, err)

	cgroup := "holdover-shop-" + rand.Text()[:8]
	defer func() { must.NoError(t, removeCgroups(cgroup)) }()

	self, err := os.Executable()
	must.NoError(t, err)
	// Of two flags, the last wins.
	cmd := exec.CommandContext(t.Context(), self, append(os.Args[1:len(os.Args):len(os.Args)],
		"-test.run=^"+regexp.QuoteMeta(t.Name())+"$", "-test.v=true", "-test.count=1", "-test.testlogfile=")...)
	cmd.Env = append(os.Environ(), cgroupVariable+"="+cgroup, "TESTCLUSTER_HOLDOVER="+holdover)
	var output bytes.Buffer
	cmd.Stdout = io.MultiWriter(&output, t.Output())
	cmd.Stderr = cmd.Stdout
	// Go makes every mount private after this unshare.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	must.NoError(t, cmd.Run())
	must.True(t, bytes.Contains(output.Bytes(), []byte("--- PASS: "+t.Name()+" ")), must.Sprint("the copy did not run the test"))
}
