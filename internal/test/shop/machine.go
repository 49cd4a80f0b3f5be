package shop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// The node's interface is a bridge with no ports: ports cannot be mapped from
// loopback, and no packet leaves this.
const (
	lan     = "shop0"
	address = "192.0.2.1"
)

// prepareMachine furnishes the namespaces that Isolate made.
func prepareMachine(ctx context.Context) error {
	// Like any disk, CNI's directory outlasts a power cut.
	const cniState = "/var/lib/cni"
	return errors.Join(
		// As under systemd. Nomad must see the namespaces that Docker mounts.
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""),
		mountTmpfs("/run"),
		os.MkdirAll(cniState, 0o755),
		mountTmpfs(cniState),
		run(ctx, "ip", "link", "set", "lo", "up"),
		run(ctx, "ip", "link", "add", lan, "up", "type", "bridge"),
		run(ctx, "ip", "address", "add", address+"/24", "dev", lan),
	)
}

// resetMachine drops what the kernel forgets at a power cut: /run with the
// tasks' network namespaces, the bridges and the firewall's rules.
func resetMachine(ctx context.Context) error {
	errs := []error{unix.Unmount("/run", unix.MNT_DETACH), mountTmpfs("/run")}
	for _, bridge := range []string{"docker0", "nomad"} {
		if _, err := net.InterfaceByName(bridge); err == nil {
			errs = append(errs, run(ctx, "ip", "link", "delete", bridge))
		}
	}
	for _, table := range []string{"filter", "nat"} {
		errs = append(errs, run(ctx, "iptables", "-t", table, "--flush"), run(ctx, "iptables", "-t", table, "--delete-chain"))
	}
	return errors.Join(errs...)
}

func mountTmpfs(dir string) error {
	return os.NewSyscallError("mount "+dir, unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=0755"))
}

// removeCgroups removes a top-level cgroup, v1 or v2, and its children.
func removeCgroups(name string) (err error) {
	var dirs []string
	for _, pattern := range []string{name, "*/" + name, name + "/*", "*/" + name + "/*"} {
		matches, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", pattern)) // fails only on a bad pattern
		dirs = append(dirs, matches...)
	}
	for _, dir := range slices.Backward(dirs) {
		if e := unix.Rmdir(dir); e != nil && !errors.Is(e, unix.ENOTDIR) && !errors.Is(e, fs.ErrNotExist) {
			err = errors.Join(err, fmt.Errorf("removing %s: %w", dir, e))
		}
	}
	return err
}

func run(ctx context.Context, command ...string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = "/" // the command may drop root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(command, " "), err, out)
	}
	return nil
}

func procFile(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }
