package command

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/posener/complete"

	"github.com/nomad-holdover/holdover/internal/api"
)

// The exit codes.
const (
	exitOK        = 0
	exitError     = 1
	exitAttention = 2 // the command worked, and what it found is bad
)

// meta is what every command has: its streams and the common flags. All that
// its methods print goes through plaintext.Clean.
type meta struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	json     bool
	template string
	verbose  bool
	noColor  bool
}

// outputOptions is the help for the flags of flagSet.
const outputOptions = `
  -json
    Print JSON.

  -t=<template>
    Print through a Go template, which sees the fields of the JSON.

  -verbose
    Show full IDs and more detail.

  -no-color
    Print no colors. Setting NO_COLOR does the same.`

// bareFlagSet returns a set with no flags. The name is the command's: "job check".
func bareFlagSet(name string) *flag.FlagSet {
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	return flags
}

// flagSet returns a set with the common flags.
func (m *meta) flagSet(name string) *flag.FlagSet {
	flags := bareFlagSet(name)
	flags.BoolVar(&m.json, "json", false, "")
	flags.StringVar(&m.template, "t", "", "")
	flags.BoolVar(&m.verbose, "verbose", false, "")
	flags.BoolVar(&m.noColor, "no-color", false, "")
	return flags
}

// parse reads flags wherever they stand, and returns the other arguments. It
// checks -t here, so that a typo shows before the command changes anything.
func (m *meta) parse(flags *flag.FlagSet, args []string) ([]string, error) {
	var positional []string
	for {
		if err := flags.Parse(args); err != nil {
			return nil, usageError(flags, "%v", err)
		}
		rest := flags.Args()
		if read := len(args) - len(rest); len(rest) == 0 || read > 0 && args[read-1] == "--" {
			positional = append(positional, rest...)
			break
		}
		positional, args = append(positional, rest[0]), rest[1:]
	}
	if m.json && m.template != "" {
		return nil, usageError(flags, "give -json or -t, not both")
	}
	_, err := parseTemplate(m.template)
	return positional, err
}

// parseNone is parse for a command that takes only flags.
func (m *meta) parseNone(flags *flag.FlagSet, args []string) error {
	rest, err := m.parse(flags, args)
	if err == nil && len(rest) > 0 {
		return usageError(flags, "unexpected argument %q", rest[0])
	}
	return err
}

func usageError(flags *flag.FlagSet, format string, args ...any) error {
	return fmt.Errorf(`%s; see "holdover %s -help"`, fmt.Sprintf(format, args...), flags.Name())
}

// fail prints err and returns the exit code for it.
func (m *meta) fail(err error) int {
	out := m.errorStream()
	lead := "Error: "
	for line := range strings.SplitSeq(err.Error(), "\n") { // errors.Join makes several
		out.line(styled{red, lead + line})
		lead = "       "
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok && len(refusal.Candidates) > 0 {
		rows := []row{{"ID", "Namespace", "Job ID", "Task Group"}}
		for _, c := range refusal.Candidates {
			rows = append(rows, row{c.ID, c.Namespace, c.JobID, c.Group}) // in full: short IDs may be what is ambiguous
		}
		out.line()
		out.table(rows)
	}
	return exitError
}

// completeFlags offers every flag of the set.
func completeFlags(flags *flag.FlagSet) complete.Flags {
	predictors := complete.Flags{}
	flags.VisitAll(func(f *flag.Flag) {
		var predictor complete.Predictor = complete.PredictAnything
		if _, isSwitch := f.Value.(interface{ IsBoolFlag() bool }); isSwitch {
			predictor = complete.PredictNothing
		}
		switch f.Name {
		case "data-dir", "out":
			predictor = complete.PredictDirs("*")
		case "nomad-bin":
			predictor = complete.PredictFiles("*")
		}
		predictors["-"+f.Name] = predictor
	})
	return predictors
}

// id shortens an allocation's ID as Nomad does, unless -verbose is set.
func (m *meta) id(full string) string {
	const shortID = 8
	if m.verbose || len(full) <= shortID {
		return full
	}
	return full[:shortID]
}
