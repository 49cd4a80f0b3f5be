package command

import (
	"flag"
	"time"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// durationFlag is a length of time that may have days: 90s, 14d, 1d12h.
type durationFlag time.Duration

// durationVar stands in for flag.DurationVar, which knows no days.
func durationVar(flags *flag.FlagSet, into *time.Duration, name string, fallback time.Duration) {
	*into = fallback
	flags.Var((*durationFlag)(into), name, "")
}

func (f *durationFlag) String() string { return plaintext.Duration(time.Duration(*f)) }

func (f *durationFlag) Set(text string) error {
	d, err := plaintext.ParseDuration(text)
	*f = durationFlag(d)
	return err
}
