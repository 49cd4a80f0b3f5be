// Package programs finds or installs the real nomad, vault and consul that
// the tests and the demo run against.
//
// A program comes from .tools/ at the module root if an earlier call put it
// there, else from PATH if that is the wanted version, else from conda-forge
// through micromamba, else from HashiCorp's releases. Only what is asked for
// is installed, and concurrent processes may ask at once.
package programs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
)

// The names that Find and Path accept.
const (
	Nomad   = "nomad"
	Nomad19 = "nomad-1.9"
	Vault   = "vault"
	Consul  = "consul"
)

type program struct {
	binary  string // also the name of its conda-forge package and its release
	version string
}

var known = map[string]program{
	Nomad:   {"nomad", "1.11.3"},
	Nomad19: {"nomad", "1.9.7"},
	Vault:   {"vault", "2.0.1"},
	Consul:  {"consul", "1.7.3"},
}

// found maps names to paths, since checking a version on PATH runs a large
// binary.
var found sync.Map

// Find returns the absolute path of the named program, and installs it first
// if need be. The working directory must be inside the module.
func Find(ctx context.Context, name string) (string, error) {
	p, ok := known[name]
	if !ok {
		return "", fmt.Errorf("unknown program %q", name)
	}
	if path, ok := found.Load(name); ok {
		return path.(string), nil
	}
	path, err := p.find(ctx)
	if err != nil {
		return "", fmt.Errorf("getting %s %s (put it on PATH, or install micromamba): %w", p.binary, p.version, err)
	}
	found.Store(name, path)
	return path, nil
}

// T is the part of testing.TB that Path needs.
type T interface {
	Helper()
	Context() context.Context
	Fatalf(format string, args ...any)
}

// Path is Find for tests. A missing program fails the test, since a skipped
// one would pass without proving anything.
func Path(t T, name string) string {
	t.Helper()
	path, err := Find(t.Context(), name)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

// ModuleRoot returns the nearest directory, from the working directory up,
// that holds a go.mod.
func ModuleRoot() (string, error) {
	start, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", fmt.Errorf("no go.mod in or above %s: run this from the repository", start)
		}
	}
}

func (p program) find(ctx context.Context) (string, error) {
	root, err := ModuleRoot()
	if err != nil {
		return "", err
	}
	tools := filepath.Join(root, ".tools")
	installed := filepath.Join(tools, p.binary+"-"+p.version, p.binary)
	if exists(installed) {
		return installed, nil
	}
	if path, err := exec.LookPath(p.binary); err == nil && p.check(ctx, path) == nil {
		return filepath.Abs(path)
	}
	return installed, p.install(ctx, tools, installed)
}

var versionPattern = regexp.MustCompile(`v(\d+\.\d+\.\d+)`)

// check reports an error unless the binary at path runs and is p's version.
func (p program) check(ctx context.Context, path string) error {
	out, err := exec.CommandContext(ctx, path, "version").Output()
	if err != nil {
		return fmt.Errorf("%s version: %w", path, err)
	}
	if m := versionPattern.FindSubmatch(out); m == nil || string(m[1]) != p.version {
		return fmt.Errorf("%s is not version %s: %.80q", path, p.version, out)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}

// Version returns the version of a program that tests run.
func Version(name string) string { return known[name].version }
