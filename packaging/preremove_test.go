// Package packaging_test tries what the packages ship: the maintainer script, the
// alerts and the dashboard.
package packaging_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/shoenig/test/must"
)

const dropIn = "/etc/systemd/system/nomad.service.d/holdover.conf"

func write(t *testing.T, path, content string) {
	t.Helper()
	must.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

// switchedRoot returns a root in which the shipped drop-in is active.
func switchedRoot(t *testing.T) string {
	t.Helper()
	content, err := os.ReadFile("holdover.conf")
	must.NoError(t, err)
	root := t.TempDir()
	write(t, root+dropIn, string(content))
	return root
}

func preremove(root, action string) (string, error) {
	cmd := exec.Command("sh", "preremove.sh", action)
	cmd.Env = append(os.Environ(), "DPKG_ROOT="+root)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func TestRemovalSwitchesBackAndUpgradeDoesNot(t *testing.T) {
	t.Parallel()
	for action, removal := range map[string]bool{"remove": true, "0": true, "upgrade": false, "1": false} {
		root := switchedRoot(t)
		output, err := preremove(root, action)
		must.NoError(t, err, must.Sprint(output))
		if removal {
			must.FileNotExists(t, root+dropIn)
			must.FileExists(t, root+dropIn+".removed")
		} else {
			must.FileExists(t, root+dropIn)
		}
	}
}

func TestRemovalWhenNeverSwitched(t *testing.T) {
	t.Parallel()
	output, err := preremove(t.TempDir(), "remove")
	must.NoError(t, err)
	must.Eq(t, "", output)
}

func TestRemovalIsRefusedWhileAnEditedUnitNeedsUs(t *testing.T) {
	t.Parallel()
	for line, needed := range map[string]bool{
		"ExecStart=/usr/bin/holdover agent":                      true,
		"ExecStart = holdover agent":                             true,
		"ExecStart=\\\n  /usr/bin/holdover \\\n  agent":          true,
		"ExecStart=/bin/sh -c 'exec holdover agent'":             true,
		"ExecStartPre=/usr/bin/holdover config validate /etc/nd": true,
		"#ExecStart=/usr/bin/holdover agent":                     false,
		"ExecStart=/usr/local/bin/holdover agent":                false,
		"ExecStart=/usr/bin/nomad agent -config /etc/holdover":   false,
	} {
		root := switchedRoot(t)
		override := root + "/etc/systemd/system/nomad.service.d/override.conf"
		write(t, override, "[Service]\n"+line+"\n")
		output, err := preremove(root, "remove")
		must.Eq(t, needed, err != nil, must.Sprint(line))
		if needed {
			must.StrContains(t, output, override)
			must.FileExists(t, root+dropIn)
		}
	}
}
