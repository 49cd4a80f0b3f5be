package discovery

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	execPrefix     = "exec="
	providerPrefix = "provider="

	programTimeout = time.Minute
	maxOutputBytes = 1 << 20
)

// providerName matches the only part of a provider entry that is safe to show.
var providerName = regexp.MustCompile(`^provider=[\w-]*`)

func isProvider(entry string) bool { return strings.HasPrefix(entry, providerPrefix) }

// askExec runs "exec=program args…" as Nomad does: split at spaces, with no shell.
func askExec(ctx context.Context, entry string) ([]string, error) {
	words := strings.Fields(strings.TrimPrefix(entry, execPrefix))
	if len(words) == 0 {
		return nil, errors.New(`retry_join has "exec=" with no program after it`)
	}
	addresses, err := run(ctx, words[0], words[1:]...)
	if slices.ContainsFunc(addresses, hasName) {
		// As in Nomad. Any stray word would pass for a name, and be sent to DNS.
		err = errors.New("it printed something that is not an IP address")
	}
	if err != nil {
		return nil, fmt.Errorf("retry_join exec=%s: %w; run it by hand to see why", words[0], err)
	}
	return addresses, nil
}

// askProvider runs go-discover's program. Linking its cloud SDKs would cost
// every node tens of megabytes.
func askProvider(ctx context.Context, entry string) ([]string, error) {
	path, err := findDiscover(entry)
	if err != nil {
		return nil, err
	}
	// One argument, so that discover sees the entry's own quoting.
	addresses, err := run(ctx, path, "-q", "addrs", entry)
	if err != nil {
		err = fmt.Errorf("retry_join %s: %s: %w; run `discover addrs '<the entry>'` to see why",
			providerName.FindString(entry), path, err)
	}
	return addresses, err
}

func findDiscover(entry string) (string, error) {
	path, err := exec.LookPath("discover")
	if err != nil {
		return "", fmt.Errorf("retry_join %s needs the `discover` program, which is not on PATH and does not come "+
			"with Nomad; build it with `go install github.com/hashicorp/go-discover/cmd/discover@latest` "+
			"and copy it to /usr/local/bin", providerName.FindString(entry))
	}
	return path, nil
}

// run returns the addresses that a program prints. Its other output is dropped:
// cloud SDKs and shell traces repeat credentials, in forms we could not mask.
func run(ctx context.Context, program string, args ...string) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, programTimeout)
	defer cancel()

	var stdout cappedBuffer
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout = &stdout
	// A script's own children must end with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second

	// ErrWaitDelay: it succeeded, but left something running that holds the pipe.
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, err
	}
	return parseOutput(string(stdout))
}

func parseOutput(output string) ([]string, error) {
	addresses, ok := parseAddresses(output)
	if !ok {
		// The words that passed for host names are then prose, not servers.
		return nil, errors.New("it printed something that is not an address")
	}
	if len(addresses) == 0 {
		return nil, errors.New("it found no servers")
	}
	return addresses, nil
}

type cappedBuffer []byte

func (b *cappedBuffer) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxOutputBytes {
		return 0, errors.New("it printed too much")
	}
	*b = append(*b, p...)
	return len(p), nil
}
