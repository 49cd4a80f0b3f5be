package command

import "github.com/nomad-holdover/holdover/internal/version"

type versionCommand struct{ meta }

func (*versionCommand) Synopsis() string { return "Print Holdover's version" }

func (*versionCommand) Help() string {
	return `Usage: holdover version [options]

  Prints the version of this binary. "holdover status" shows the running agent's.

Options:
` + outputOptions
}

func (c *versionCommand) Run(args []string) int {
	if err := c.parseNone(c.flagSet("version"), args); err != nil {
		return c.fail(err)
	}
	return c.show(struct{ Version string }{version.String()}, exitOK, func() { c.out().line(versionLine()) })
}

func versionLine() string {
	return "Holdover " + version.String()
}
