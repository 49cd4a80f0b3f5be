package child

import (
	"debug/buildinfo"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"syscall"
)

// Find returns the absolute path of the Nomad binary, given a path or a name
// to look for on PATH.
func Find(nameOrPath string) (string, error) {
	const fix = "name the stock Nomad binary with -nomad-bin"

	path, err := exec.LookPath(nameOrPath)
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", fmt.Errorf("no executable %q on PATH; install Nomad, or %s", nameOrPath, fix)
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s does not exist; install Nomad, or %s", nameOrPath, fix)
	case errors.Is(err, fs.ErrPermission):
		return "", fmt.Errorf("%s is not executable by this user; change its mode, or %s", nameOrPath, fix)
	case err != nil:
		return "", fmt.Errorf("%w; %s", err, fix)
	}
	if path, err = filepath.Abs(path); err != nil {
		return "", fmt.Errorf("locating %s: %w", nameOrPath, err)
	}
	if isHoldover(path) {
		return "", fmt.Errorf("%s is Holdover itself, which runs Nomad and does not replace it; %s", path, fix)
	}
	return path, nil
}

// isHoldover recognises links to this program, and copies of any version of it.
func isHoldover(path string) bool {
	ours, ok := debug.ReadBuildInfo()
	theirs, err := buildinfo.ReadFile(path)
	return ok && err == nil && ours.Path == theirs.Path
}

// Exec replaces this process with Nomad, and returns only if that fails. The
// arguments mean what they do in Process.
func Exec(path string, args, env []string) error {
	if env == nil {
		env = os.Environ()
	}
	err := syscall.Exec(path, append([]string{path}, args...), env)
	return fmt.Errorf("running %s: %w; name a working binary with -nomad-bin", path, err)
}
