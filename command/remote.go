package command

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

const (
	dataDirVariable = "HOLDOVER_DATA_DIR"
	nomadConfigDir  = "/etc/nomad.d"

	// completionTimeout keeps a stuck agent from freezing the shell.
	completionTimeout = time.Second
)

// remoteOptions is the help for the flags of remote.flagSet.
const remoteOptions = `
  -data-dir=<path>
    The agent's data_dir. The default is HOLDOVER_DATA_DIR, and then the
    data_dir in /etc/nomad.d.
` + outputOptions

// remote is the base of the commands that ask the agent.
type remote struct {
	meta
	dataDir string
	client  *api.Client // set by connect
}

func (r *remote) flagSet(name string) *flag.FlagSet {
	flags := r.meta.flagSet(name)
	flags.StringVar(&r.dataDir, "data-dir", "", "")
	return flags
}

// connect chooses the agent, unless one is chosen already.
func (r *remote) connect() error {
	if r.client != nil {
		return nil
	}
	dataDir, err := findDataDir(r.dataDir, nomadConfigDir)
	if err != nil {
		return err
	}
	r.client = api.NewClient(dataDir)
	return nil
}

// parseAndConnect is the start of a command that takes only flags.
func (r *remote) parseAndConnect(flags *flag.FlagSet, args []string) error {
	if err := r.parseNone(flags, args); err != nil {
		return err
	}
	return r.connect()
}

// parseAllocID is the start of a command that takes one allocation.
func (r *remote) parseAllocID(flags *flag.FlagSet, args []string) (prefix string, _ error) {
	args, err := r.parse(flags, args)
	if err != nil {
		return "", err
	}
	if len(args) != 1 || args[0] == "" {
		return "", usageError(flags, `give one allocation ID, as "holdover status" lists them`)
	}
	return args[0], r.connect()
}

func findDataDir(given, configDir string) (string, error) {
	if dir := cmp.Or(given, os.Getenv(dataDirVariable)); dir != "" {
		return filepath.Abs(dir) // the spare directory is named after the absolute path
	}
	dir, err := nomadconfig.DataDirOf(configDir)
	if err == nil {
		return dir, nil
	}
	fix := "name it with -data-dir or " + dataDirVariable
	if errors.Is(err, fs.ErrPermission) {
		fix = "run this as the agent's user, for example with sudo"
	}
	return "", fmt.Errorf("cannot find the agent's data_dir (%w); %s", err, fix)
}

// predictAllocs completes allocation IDs, and is silent about errors.
func (r *remote) predictAllocs(args complete.Args) []string {
	// The completion library splits words at "=", but only the last one.
	for i, word := range args.Completed {
		name, value, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
		if name == "data-dir" && hasValue {
			r.dataDir = value
		} else if name == "data-dir" && i+1 < len(args.Completed) {
			r.dataDir = args.Completed[i+1]
		}
	}
	if r.connect() != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
	defer cancel()
	allocs, _ := r.client.Allocations(ctx, args.Last)
	var ids []string
	for _, alloc := range allocs {
		ids = append(ids, alloc.ID)
	}
	return ids
}
