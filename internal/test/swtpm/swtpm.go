// Package swtpm runs the TPM emulator of that name for a test.
package swtpm

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"github.com/shoenig/test/wait"
)

// TPM is one chip, which keeps its seeds while it is off.
type TPM struct {
	Socket string

	t   *testing.T
	cmd *exec.Cmd
}

// Start makes a new TPM and switches it on.
func Start(t *testing.T) *TPM {
	dir, err := os.MkdirTemp("", "swtpm") // t.TempDir's path is too long for sockets
	must.NoError(t, err)
	chip := &TPM{Socket: filepath.Join(dir, "socket"), t: t}
	t.Cleanup(func() {
		chip.Off()
		_ = os.RemoveAll(dir)
	})
	chip.On()
	return chip
}

// On starts the TPM, as firmware does at boot.
func (c *TPM) On() {
	cmd := exec.Command("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+filepath.Dir(c.Socket),
		"--server", "type=unixio,path="+c.Socket, "--flags", "not-need-init,startup-clear")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must.NoError(c.t, cmd.Start(), must.Sprint("this test needs the package swtpm"))
	c.cmd = cmd
	must.Wait(c.t, wait.InitialSuccess(wait.Timeout(time.Minute), wait.Gap(10*time.Millisecond), wait.ErrorFunc(func() error {
		conn, err := net.Dial("unix", c.Socket)
		if err != nil {
			return err
		}
		return conn.Close()
	})))
}

// Off cuts its power.
func (c *TPM) Off() {
	if c.cmd != nil {
		_ = c.cmd.Process.Kill()
		_ = c.cmd.Wait()
		_ = os.Remove(c.Socket)
		c.cmd = nil
	}
}
