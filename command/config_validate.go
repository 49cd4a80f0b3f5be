package command

import (
	"context"
	"flag"
	"os"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/agent/child"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/upstream/discovery"
)

const defaultNomadBin = "nomad"

type configValidateCommand struct {
	meta
	nomadBin string
}

func (*configValidateCommand) Synopsis() string {
	return "Check a configuration, and show what would be derived from it"
}

func (*configValidateCommand) Help() string {
	return `Usage: holdover config validate [options] <path>...

  Checks Nomad's configuration files and directories as "holdover agent" would,
  and shows the settings, the upstreams and what Holdover would change for
  Nomad. It starts no agent and writes nothing. Exits 1 if the configuration
  is bad.

Options:

  -nomad-bin=<path>
    The stock Nomad binary, which judges its own keys. The default is nomad on
    PATH.

  -no-color
    Print no colors. Setting NO_COLOR does the same.`
}

func (c *configValidateCommand) flags() *flag.FlagSet {
	flags := bareFlagSet("config validate")
	flags.StringVar(&c.nomadBin, "nomad-bin", defaultNomadBin, "")
	flags.BoolVar(&c.noColor, "no-color", false, "")
	return flags
}

func (c *configValidateCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flags()) }

func (*configValidateCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictOr(complete.PredictFiles("*.hcl"), complete.PredictFiles("*.json"))
}

func (c *configValidateCommand) Run(args []string) int {
	flags := c.flags()
	paths, err := c.parse(flags, args)
	if err != nil {
		return c.fail(err)
	}
	if len(paths) == 0 {
		return c.fail(usageError(flags, "give at least one file or directory, such as %s", nomadConfigDir))
	}
	config, err := c.load(paths)
	if err != nil {
		return c.fail(err)
	}
	config.Describe(c.stdout)
	c.out().line()
	for _, warning := range config.Warnings {
		c.errorStream().line(styled{yellow, "WARNING: " + warning})
	}
	c.out().line(styled{green, "Configuration is valid"})
	return exitOK
}

func (c *configValidateCommand) load(paths []string) (*nomadconfig.Config, error) {
	config, err := nomadconfig.Load(nomadconfig.ConfigFlags(paths), os.Environ())
	if err != nil {
		return nil, err
	}
	nomadBin, err := child.Find(c.nomadBin)
	if err != nil {
		return nil, err
	}
	if err := config.Validate(context.Background(), nomadBin); err != nil {
		return nil, err
	}
	finder := discovery.Finder{Join: config.Join}
	return config, finder.Check()
}
