package nomadconfig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// validateLimit ends a check that hangs. Signals to the agent wait for a
// reload, and a reload waits for the check.
const validateLimit = 30 * time.Second

// Validate asks Nomad whether it accepts the operator's own files, so that its
// complaints name those and not our copies. It gives up after 30 s.
func (c *Config) Validate(ctx context.Context, nomadBin string) error {
	return c.validateWithin(ctx, nomadBin, validateLimit)
}

// ValidateServer is Validate for an agent that Load would refuse for its role.
func ValidateServer(ctx context.Context, nomadBin string, args, environ []string) error {
	c, err := load(args, environ, func(*Config) error { return nil })
	if err != nil {
		return err
	}
	return c.Validate(ctx, nomadBin)
}

func (c *Config) validateWithin(ctx context.Context, nomadBin string, limit time.Duration) error {
	if c.args.devFlag() != "" {
		return nil // `nomad config validate` knows nothing of the -dev defaults
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf(
		"it gave no verdict in %s and was killed; look for a configuration file on a disk that hangs, or an overloaded machine", limit))
	defer cancel()

	// The command takes none of the agent's flags, so they go in as a last
	// file. A pipe needs no writable disk.
	args := append([]string{"config", "validate", "--"}, c.args.values("config")...)
	cmd := exec.CommandContext(ctx, nomadBin, append(args, "/dev/stdin")...)
	cmd.Stdin = strings.NewReader(c.args.asFile())
	cmd.Env = c.env.without()
	out, err := runInGroup(cmd)
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.Exited() {
		if cause := c.refusalCause(string(out)); cause != "" {
			return fmt.Errorf("nomad refuses the configuration: %s", cause)
		}
	}
	return fmt.Errorf("running %s config validate: %w", plaintext.Clean(nomadBin), err)
}

// runInGroup is CombinedOutput, but cancelling also kills what cmd started,
// since -nomad-bin may name a wrapper script.
func runInGroup(cmd *exec.Cmd) ([]byte, error) {
	// Ctrl-C does not reach another group, so cmd must die with us. Linux ties
	// that to the thread that forks.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second
	return cmd.CombinedOutput()
}

// asFile returns the flags that can turn a refused configuration into a valid
// one, or the reverse, as configuration.
func (a arguments) asFile() string {
	var w hclWriter
	keys := func(flags ...string) {
		for _, flag := range flags {
			w.text(strings.ReplaceAll(flag, "-", "_"), a.text(flag).value)
		}
	}
	keys("data-dir", "plugin-dir", "region")
	w.text("datacenter", a.text("dc").value)
	w.block("server", func() { w.line("enabled = %t", valueOr(a.boolean("server"), false)) })
	w.block("client", func() {
		w.line("enabled = %t", valueOr(a.boolean("client"), false))
		keys("state-dir", "alloc-dir", "alloc-mounts-dir", "host-volumes-dir", "host-volume-plugin-dir",
			"node-pool", "preferred-address-family")
	})
	return w.String()
}

var (
	// refusalNoise is what Nomad prints around the cause.
	refusalNoise = regexp.MustCompile(`^(WARNING:|No configuration loaded|Configuration is invalid|\d+ errors? occurred:|$)`)

	// refusalRepeats are the wrappers that name the file a second and third time.
	refusalRepeats = regexp.MustCompile(`^\* |Error loading configuration from .*?: Error loading |failed to decode HCL file .*?: `)

	// quotedValue is how Nomad shows a value of the wrong type, which may be a secret.
	quotedValue = regexp.MustCompile(`, value: '.*`)

	unknownKey = regexp.MustCompile(`^(.*?): (.*unexpected keys ([^,]+).*)`)
)

// locateUnknownKey adds the line and the fix, which Nomad leaves out. It gives
// no line for a name that the file uses twice, since one may be right.
func (c *Config) locateUnknownKey(cause string) string {
	parts := unknownKey.FindStringSubmatch(cause)
	if parts == nil {
		return cause
	}
	at := parts[1]
	use := regexp.MustCompile(`(?m)(?:^|[\s{,])"?(` + regexp.QuoteMeta(plaintext.Clean(parts[3])) + `)"?[ \t]*[=:{"]`)
	for _, f := range slices.Concat(c.sources...) {
		if uses := use.FindAllSubmatchIndex(f.src, 2); filepath.Clean(f.path) == filepath.Clean(at) && len(uses) == 1 {
			at = place(f.path, 1+bytes.Count(f.src[:uses[0][2]], []byte("\n")))
		}
	}
	return fmt.Sprintf("%s: %s; check the spelling, and the block that it is in", at, parts[2])
}

func (c *Config) refusalCause(output string) string {
	var causes []string
	for line := range strings.Lines(output) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "goroutine ") {
			break // Nomad panics on some input, and the trace is no help
		}
		if !refusalNoise.MatchString(line) {
			causes = append(causes, c.locateUnknownKey(quotedValue.ReplaceAllString(refusalRepeats.ReplaceAllString(line, ""), "")))
		}
	}
	cause := strings.Join(causes, "; ")
	for _, consul := range c.merged.consuls {
		for _, secret := range []string{consul.token.value, consul.auth.value} {
			if secret != "" {
				cause = strings.ReplaceAll(cause, secret, redacted)
			}
		}
	}
	return plaintext.Clean(cause)
}
