package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// Output is what a command left behind.
type Output struct {
	Stdout, Stderr string
	ExitCode       int
}

// String returns both streams.
func (o Output) String() string { return o.Stdout + o.Stderr }

// Nomad runs the nomad CLI against a live server, with a management token. An
// exit code other than 0 is part of the output, not an error.
func (c *Cluster) Nomad(ctx context.Context, args ...string) (Output, error) {
	return c.server().Nomad(ctx, args...)
}

func (c *Cluster) nomadEnv(e *Endpoint) []string {
	env := []string{"NOMAD_ADDR=" + e.URL, "NOMAD_TOKEN=" + e.Token, "NOMAD_CLI_NO_COLOR=1", "NOMAD_CLI_SHOW_HINTS=false"}
	if c.options.TLS {
		env = append(env, "NOMAD_CACERT="+c.TLS.CA, "NOMAD_CLIENT_CERT="+c.TLS.Cert, "NOMAD_CLIENT_KEY="+c.TLS.Key)
	}
	return env
}

func (c *Cluster) command(ctx context.Context, env []string, program string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(baseEnv(c.Dir), env...)
	cmd.WaitDelay = time.Second
	return cmd
}

func (c *Cluster) run(ctx context.Context, env []string, program string, args []string) (Output, error) {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := c.command(ctx, env, program, args)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	out := Output{Stdout: stdout.String(), Stderr: stderr.String(), ExitCode: cmd.ProcessState.ExitCode()}
	if _, exited := errors.AsType[*exec.ExitError](err); exited {
		err = ctx.Err()
	}
	if err != nil {
		err = fmt.Errorf("%s %s: %w", filepath.Base(program), strings.Join(args, " "), err)
	}
	return out, err
}

var build struct {
	sync.Mutex
	workspace *workspace // never closed: its janitor acts when we exit
	paths     map[string]string
}

// BuildHoldover builds the module's main package, once per process, and
// returns the binary's path. If $TESTCLUSTER_HOLDOVER is set, it names a
// binary to use instead.
func BuildHoldover(ctx context.Context) (string, error) {
	return buildHoldover(ctx, "plain", "TESTCLUSTER_HOLDOVER")
}

func buildHoldover(ctx context.Context, kind, variable string, flags ...string) (string, error) {
	if path := os.Getenv(variable); path != "" {
		return filepath.Abs(path)
	}
	build.Lock()
	defer build.Unlock()
	if path := build.paths[kind]; path != "" {
		return path, nil
	}
	root, err := programs.ModuleRoot()
	if err != nil {
		return "", err
	}
	if build.workspace == nil {
		if build.workspace, err = newWorkspace(); err != nil {
			return "", err
		}
		build.paths = map[string]string{}
	}
	path := filepath.Join(build.workspace.dir, kind, "holdover")
	cmd := exec.CommandContext(ctx, "go", slices.Concat([]string{"build", "-buildvcs=false", "-o", path}, flags, []string{"."})...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building holdover: %w\n%s", err, out)
	}
	build.paths[kind] = path
	return path, nil
}
