package programs

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// cniVersion is the first with which Nomad repairs a network after a reboot.
const cniVersion = "1.3.0"

// cniPlugins are those of Nomad's bridge mode, by their place in the source.
var cniPlugins = []string{"main/bridge", "main/loopback", "ipam/host-local", "meta/firewall", "meta/portmap"}

// Neither build has the version stamped in. Nomad runs each plugin with no
// command, and goes by what it prints.
const cniWrapper = `#!/bin/sh
[ -n "$CNI_COMMAND" ] && exec "${0%%/*}/../lib/cni/%[1]s"
echo "CNI %[1]s plugin v%[2]s"
`

// CNIPath returns a directory for client.cni_path, and installs the plugins
// first if need be: from conda-forge through micromamba, else from source.
func CNIPath(ctx context.Context) (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	tools := filepath.Join(root, ".tools")
	if err := os.MkdirAll(tools, 0o755); err != nil {
		return "", err
	}
	held, err := lock(ctx, filepath.Join(tools, "programs.lock"))
	if err != nil {
		return "", err
	}
	defer held.Close()
	dir := filepath.Join(tools, "cni-plugins-"+cniVersion)
	path := filepath.Join(dir, "plugins")
	if exists(path) {
		return path, nil
	}
	fmt.Fprintf(os.Stderr, "Installing cni-plugins %s into %s\n", cniVersion, tools)
	if err := installCNI(ctx, dir, path); err != nil {
		return "", fmt.Errorf("getting cni-plugins %s: %w", cniVersion, err)
	}
	return path, nil
}

// installCNI makes path last, so that an interrupted installation is repeated.
func installCNI(ctx context.Context, dir, path string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	fetch := buildCNI
	if _, err := exec.LookPath("micromamba"); err == nil {
		fetch = program{"cni-plugins", cniVersion}.fromCondaForge
	}
	if err := fetch(ctx, dir); err != nil {
		return err
	}
	wrappers, err := os.MkdirTemp(dir, "")
	if err != nil {
		return err
	}
	for _, plugin := range cniPlugins {
		name := filepath.Base(plugin)
		if err := os.WriteFile(filepath.Join(wrappers, name), fmt.Appendf(nil, cniWrapper, name, cniVersion), 0o755); err != nil {
			return err
		}
	}
	return os.Rename(wrappers, path)
}

func buildCNI(ctx context.Context, dir string) error {
	cmd := exec.CommandContext(ctx, "go", "install")
	for _, plugin := range cniPlugins {
		cmd.Args = append(cmd.Args, "github.com/containernetworking/plugins/plugins/"+plugin+"@v"+cniVersion)
	}
	cmd.Env = append(os.Environ(), "GOBIN="+filepath.Join(dir, "lib", "cni"))
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go install: %w\n%s", err, out)
	}
	return nil
}
