package command

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/agent/child"
	"github.com/nomad-holdover/holdover/internal/split"
)

type configSplitCommand struct {
	meta
	request split.Request
}

func (*configSplitCommand) Synopsis() string {
	return "Write a server's and a client's configuration from one that has both"
}

func (*configSplitCommand) Help() string {
	return `Usage: holdover config split [options] <path>...

  Holdover cannot protect an agent that is also a server. From that agent's
  files and directories, this writes a new folder with a server's and a client's
  configuration, systemd drop-ins, and the steps to take. It validates both
  configurations, changes none of yours, and starts no agent.

  After the steps, the node has the same ID and its tasks are still running.

Options:

  -out=<path>
    The folder to write, which must be new or empty. The default is nomad-split.

  -client-port=<port>
    The client's HTTP port, since the server keeps the old one. The default is
    the first free one from 10 above that, usually 4656.

  -nomad-bin=<path>
    The stock Nomad binary, which judges its own keys and is named in the
    drop-ins. The default is nomad on PATH.

  -no-color
    Print no colors. Setting NO_COLOR does the same.`
}

func (c *configSplitCommand) flags() *flag.FlagSet {
	flags := bareFlagSet("config split")
	flags.StringVar(&c.request.Out, "out", "nomad-split", "")
	flags.IntVar(&c.request.ClientPort, "client-port", 0, "")
	flags.StringVar(&c.request.NomadBin, "nomad-bin", defaultNomadBin, "")
	flags.BoolVar(&c.noColor, "no-color", false, "")
	return flags
}

func (c *configSplitCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flags()) }

func (*configSplitCommand) AutocompleteArgs() complete.Predictor {
	return new(configValidateCommand).AutocompleteArgs()
}

func (c *configSplitCommand) Run(args []string) int {
	steps, err := c.split(args)
	if err != nil {
		return c.fail(err)
	}
	out := c.out()
	out.line(styled{green, "Both configurations are valid"})
	out.linef("They are in the folder %s, and so is what follows, as steps.txt.", c.request.Out)
	out.line()
	for line := range strings.Lines(steps) {
		out.line(strings.TrimSuffix(line, "\n"))
	}
	return exitOK
}

func (c *configSplitCommand) split(args []string) (steps string, err error) {
	flags, r := c.flags(), &c.request
	if r.Paths, err = c.parse(flags, args); err != nil {
		return "", err
	}
	if len(r.Paths) == 0 {
		return "", usageError(flags, "give at least one file or directory, such as %s", nomadConfigDir)
	}
	if r.NomadBin, err = child.Find(r.NomadBin); err != nil {
		return "", err
	}
	if r.HoldoverBin, err = os.Executable(); err != nil {
		return "", fmt.Errorf("locating this program for the drop-in: %w", err)
	}
	r.Environ = os.Environ()
	return split.Write(context.Background(), *r)
}
