package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/badlinks"
	"github.com/nomad-holdover/holdover/internal/test/wire"
)

var (
	period = flag.Duration("period", 10*time.Minute, "links: how long bytes are counted for")
	outage = flag.Duration("outage", time.Hour, "links: the length of the long outage")
	named  = flag.String("rows", "", "links: only the rows whose names match this pattern")
	logs   = flag.String("logs", "", "links: a directory for the clients' logs")
)

// links prints the table of bad links, in Markdown. It runs this program again
// for that, in a network namespace of its own.
func links(ctx context.Context) error {
	switch inside, err := wire.Enter(); {
	case err != nil:
		return err
	case inside:
		return printLinks(ctx)
	}
	fmt.Fprintf(os.Stderr, "measuring links, for about %s\n", max(*period, *outage)+5*time.Minute)
	code, err := badlinks.Isolate(ctx, append(os.Args[1:], "-only=links"))
	if err == nil && code != 0 {
		err = errors.New("links: not all was measured")
	}
	return err
}

func printLinks(ctx context.Context) error {
	wanted, err := regexp.Compile(*named)
	if err != nil {
		return fmt.Errorf("-rows: %w", err)
	}
	rows := slices.DeleteFunc(badlinks.Rows(*period, *outage), func(row badlinks.Row) bool { return !wanted.MatchString(row.Name) })
	lines, errs := make([]string, len(rows)), make([]error, len(rows))
	var running sync.WaitGroup
	for i, row := range rows {
		running.Go(func() {
			logDir := ""
			if *logs != "" {
				logDir = filepath.Join(*logs, row.Name)
			}
			result, err := row.Run(ctx, logDir)
			met := "Yes"
			switch {
			case err != nil:
				met, errs[i] = "Not measured", fmt.Errorf("%s: %w", row.Fault, err)
			case result.Missed != nil:
				met = "No: " + strings.ReplaceAll(result.Missed.Error(), "\n", "; ")
			}
			lines[i] = fmt.Sprintf("| %s | %s | %s | %s | %s |", row.Fault, result.Holdover, result.Stock, row.Target, met)
			fmt.Fprintln(os.Stderr, "done:", row.Fault)
		})
	}
	running.Wait()
	fmt.Printf("\n| Link or fault | Holdover | Tuned stock | Holdover must | Met |\n|---|---|---|---|---|\n%s\n", strings.Join(lines, "\n"))
	return errors.Join(errs...)
}
