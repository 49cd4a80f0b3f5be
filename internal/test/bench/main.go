// Command bench measures Holdover beside its peers, on a real cluster, and
// prints each figure with its target. `make bench` runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"text/tabwriter"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
)

// bench is one cluster with one node under Holdover, and the figures so far.
type bench struct {
	cluster  *cluster.Cluster
	node     *cluster.Client
	proxy    *peer   // vault proxy
	smallMiB float64 // Holdover with 1,000 queries
	rows     []string
}

func main() {
	forward := flag.String("forward", "", "be the plain TCP forwarder, as listen,target")
	only := flag.String("only", "latency,memory,writes,scale,site,links", "the parts to run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if listen, target, ok := strings.Cut(*forward, ","); ok {
		err = forwardTCP(ctx, listen, target)
	} else {
		err = run(ctx, strings.Split(*only, ","))
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, parts []string) error {
	if slices.ContainsFunc(parts, func(part string) bool { return part != "links" && part != "site" }) {
		if err := costs(ctx, parts); err != nil {
			return err
		}
	}
	if slices.Contains(parts, "site") {
		if err := site(ctx); err != nil {
			return err
		}
	}
	if slices.Contains(parts, "links") {
		return links(ctx)
	}
	return nil
}

// costs runs the parts that share one cluster.
func costs(ctx context.Context, parts []string) (err error) {
	binary, err := cluster.BuildHoldover(ctx)
	if err != nil {
		return err
	}
	b := &bench{}
	if b.cluster, err = cluster.Start(ctx, cluster.Options{Vault: true, Consul: true, ACLs: true}); err != nil {
		return err
	}
	defer func() { _ = b.cluster.Close() }()
	if b.node, err = b.cluster.StartClient(ctx, cluster.ClientOptions{Holdover: binary, Retries: cluster.DefaultRetries}); err != nil {
		return err
	}
	if b.proxy, err = b.startVaultProxy(ctx); err != nil {
		return err
	}
	defer b.proxy.stop()
	defer b.print()

	for _, part := range []struct {
		name    string
		measure func(context.Context) error
	}{{"memory", b.memory}, {"writes", b.writes}, {"latency", b.latency}, {"scale", b.scale}} {
		if slices.Contains(parts, part.name) {
			fmt.Fprintln(os.Stderr, "measuring", part.name)
			if err := part.measure(ctx); err != nil {
				return fmt.Errorf("%s: %w\n%s", part.name, err, b.node.LogTail(15))
			}
		}
	}
	return nil
}

// noTarget is the limit of a figure that is only reported.
const noTarget = 0

// report adds a row. It holds if got is at most limit.
func (b *bench) report(measure string, got, limit float64, unit, detail string, args ...any) {
	target := fmt.Sprintf("<= %g%s\tmet", limit, unit)
	switch {
	case limit == noTarget:
		target = "\t"
	case got > limit:
		target = fmt.Sprintf("<= %g%s\tMISSED", limit, unit)
	}
	b.rows = append(b.rows, fmt.Sprintf("%s\t%.2f%s\t%s\t%s", measure, got, unit, target, fmt.Sprintf(detail, args...)))
}

func (b *bench) print() {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Measure\tFigure\tTarget\t\tFrom")
	fmt.Fprintln(table, strings.Join(b.rows, "\n"))
	_ = table.Flush()
}
