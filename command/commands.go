// Package command is Holdover's command line: one file for each command, which
// parses arguments and prints, and leaves the rest to other packages.
package command

import (
	"os"

	"github.com/hashicorp/cli"
)

// Run runs the command that args name, and returns the exit code.
func Run(args []string) int {
	m := meta{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr}
	return dispatch(m, commands(m), args)
}

func commands(m meta) map[string]cli.Command {
	remote := remote{meta: m}
	return map[string]cli.Command{
		"alloc":           group{"alloc", "Inspect, revive or stop this node's allocations"},
		"alloc revive":    &allocReviveCommand{remote: remote},
		"alloc status":    &allocStatusCommand{remote: remote},
		"alloc stop":      &allocStopCommand{remote: remote},
		"cache":           group{"cache", "Manage the cached answers"},
		"cache purge":     &cachePurgeCommand{remote: remote},
		"config":          group{"config", "Check or split the agent's configuration"},
		"config split":    &configSplitCommand{meta: m},
		"config validate": &configValidateCommand{meta: m},
		"drill":           &drillCommand{remote: remote},
		"fleet":           group{"fleet", "Inspect every node, through the servers"},
		"fleet status":    &fleetStatusCommand{meta: m},
		"freeze":          &freezeCommand{remote: remote},
		"forecast":        &forecastCommand{remote: remote},
		"history":         &historyCommand{remote: remote},
		"job":             group{"job", "Check jobs before an outage"},
		"job check":       &jobCheckCommand{meta: m},
		"agent":           &agentCommand{meta: m},
		"override":        group{"override", "Give tasks your own answers, in an emergency"},
		"override clear":  &overrideClearCommand{remote: remote},
		"override list":   &overrideListCommand{remote: remote},
		"override set":    &overrideSetCommand{remote: remote},
		"status":          &statusCommand{remote: remote},
		"thaw":            &thawCommand{remote: remote},
		"token":           &tokenCommand{remote: remote},
		"version":         &versionCommand{meta: m},
	}
}

func dispatch(m meta, commands map[string]cli.Command, args []string) int {
	factories := map[string]cli.CommandFactory{}
	for name, command := range commands {
		factories[name] = func() (cli.Command, error) { return command, nil }
	}
	c := cli.NewCLI("holdover", versionLine())
	c.Args, c.Commands = args, factories
	c.HelpWriter, c.ErrorWriter = m.stdout, m.stderr
	code, err := c.Run()
	if err != nil {
		return m.fail(err)
	}
	return code
}

// A group is the first word of commands that have two.
type group struct{ name, synopsis string }

func (g group) Synopsis() string { return g.synopsis }
func (g group) Run([]string) int { return cli.RunResultHelp }

func (g group) Help() string {
	return "Usage: holdover " + g.name + " <subcommand> [options] [args]\n\n  " + g.synopsis + "."
}
