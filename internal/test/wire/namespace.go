package wire

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
)

// outsideVariable names the network namespace that Isolate left.
const outsideVariable = "TESTWIRE_OUTSIDE"

var entered atomic.Bool

// Isolate runs this program again in a new network namespace, with these
// arguments and more environment, and returns its exit code. It needs root.
// Nothing can be downloaded in there.
func Isolate(ctx context.Context, args, env []string) (int, error) {
	outside, err := namespace()
	if err != nil {
		return 0, err
	}
	// The kernel sends Pdeathsig when the thread that started the child ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Env = append(append(os.Environ(), env...), outsideVariable+"="+outside)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("making a network namespace, which needs root: %w", err)
	}
	err = cmd.Wait()
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = nil
	}
	return cmd.ProcessState.ExitCode(), err
}

// Enter reports whether Isolate started this process, and if so readies its
// namespace. Call it once, before anything uses the network.
func Enter() (bool, error) {
	outside := os.Getenv(outsideVariable)
	if outside == "" {
		return false, nil
	}
	if here, err := namespace(); err != nil || here == outside {
		return false, errors.Join(err, fmt.Errorf("%s is set, but this is not a namespace of our own", outsideVariable))
	}
	err := errors.Join(
		// The local table goes behind the wires' rules, or it would win.
		ip("link set lo up", "rule add pref 1000 lookup local", "rule del pref 0"),
		// All wires end at one address, and must not learn each other's round trip.
		sysctl("tcp_no_metrics_save", "1"),
		sysctl("conf/all/rp_filter", "0"),
	)
	entered.Store(err == nil)
	return true, err
}

func namespace() (string, error) { return os.Readlink("/proc/self/ns/net") }

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("running ip, from iproute2, with %q: %w: %s", commands, err, out)
	}
	return nil
}

func sysctl(name, value string) error {
	return os.WriteFile("/proc/sys/net/ipv4/"+name, []byte(value), 0)
}
