package command

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/mattn/go-isatty"
	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
)

type overrideSetCommand struct {
	remote
	shared bool
}

func (*overrideSetCommand) Synopsis() string { return "Give a task your own answer to one query" }

func (*overrideSetCommand) Help() string {
	return `Usage: holdover override set [options] <allocation> <task> '<query>' <name>=<value>...
       holdover override set [options] <allocation> <task> 'key "<path>"' <value>

  Answers one query of one task with your value, link or no link. The query is
  a Nomad variable, a KV secret or a Consul key, as "holdover alloc status"
  shows it. Items are laid over the last answer's. The template renders within
  seconds, and its change_mode applies.

      holdover override set af882d25 web 'nomadVar "app"' host=10.0.0.9
      holdover override set af882d25 web 'secret "kv/db"' password=-

  A value of - is read from standard input, which keeps it out of the process
  list and the shell's history. A single line loses its line break.

  It lasts through restarts and reboots, until "holdover override clear" or
  until the value changes at the upstream.

Options:

  -shared
    Accept that a Consul key which is read with no token of the task's own is
    overridden for every reader on this node.
` + remoteOptions
}

func (c *overrideSetCommand) flags() *flag.FlagSet {
	flags := c.flagSet("override set")
	flags.BoolVar(&c.shared, "shared", false, "")
	return flags
}

func (c *overrideSetCommand) AutocompleteFlags() complete.Flags { return completeFlags(c.flags()) }

func (c *overrideSetCommand) AutocompleteArgs() complete.Predictor {
	return complete.PredictFunc(c.predictTarget)
}

// Run repeats no argument in an error, since any of them may be a value.
func (c *overrideSetCommand) Run(args []string) int {
	flags := c.flags()
	args, err := c.parse(flags, args)
	if err != nil {
		return c.fail(usageError(flags, "an option is unknown or wrong; if a value begins with -, put -- before it"))
	}
	if len(args) < 4 {
		return c.fail(usageError(flags, "give an allocation, a task, a query in single quotes, and a value"))
	}
	request := api.OverrideRequest{OverrideTarget: api.OverrideTarget{AllocID: args[0], Task: args[1], Query: args[2]}, Shared: c.shared}
	if err := c.readValues(&request, args[3:]); err != nil {
		return c.fail(usageError(flags, "%v", err))
	}
	if err := c.connect(); err != nil {
		return c.fail(err)
	}
	result, err := c.client.SetOverride(context.Background(), request)
	if err != nil {
		return c.fail(err)
	}
	return c.showControl(result, exitOK, fmt.Sprintf("%s is overridden for %s, until it is cleared or changes at the upstream", result.Control.Query, c.reach(result.Control)))
}

func (c *overrideSetCommand) readValues(request *api.OverrideRequest, args []string) error {
	// A key's value may well have an equals sign.
	if len(args) == 1 && (strings.HasPrefix(strings.TrimSpace(request.Query), "key") || !strings.Contains(args[0], "=")) {
		value, err := c.readValue(args[0])
		request.Value = &value
		return err
	}
	request.Items = map[string]string{}
	fromInput := false
	for _, arg := range args {
		name, given, isItem := strings.Cut(arg, "=")
		_, repeated := request.Items[name]
		switch {
		case !isItem || name == "" || !utf8.ValidString(name):
			return errors.New("put the query in single quotes, and after it name=value for each item, or one value for a Consul key")
		case repeated:
			return errors.New("an item is given twice")
		case given == "-" && fromInput:
			return errors.New("only one value can come from standard input")
		}
		value, err := c.readValue(given)
		if err != nil {
			return err
		}
		request.Items[name], fromInput = value, fromInput || given == "-"
	}
	return nil
}

func (c *overrideSetCommand) readValue(value string) (string, error) {
	if value == "-" {
		if file, ok := c.stdin.(*os.File); ok && isatty.IsTerminal(file.Fd()) {
			c.errorStream().line("Type the value, then Enter and Ctrl-D:")
		}
		text, err := io.ReadAll(io.LimitReader(c.stdin, api.MaxValueBytes+1))
		switch value = string(text); {
		case err != nil:
			return "", fmt.Errorf("reading standard input: %w", err)
		case value == "":
			return "", errors.New("standard input is empty; to set an empty value, give it as an argument")
		case len(value) > api.MaxValueBytes:
			return "", errors.New("the value is larger than 4 MiB")
		case strings.Index(value, "\n") == len(value)-1:
			value = strings.TrimSuffix(value[:len(value)-1], "\r")
		}
	}
	if !utf8.ValidString(value) {
		return "", errors.New("a value must be text in UTF-8")
	}
	return value, nil
}
