// Command demo puts a stock Nomad client and one under Holdover through the
// same outage, on loopback, and shows what becomes of their tasks. It exits 1
// if Holdover's side breaks a promise, and 130 if it is interrupted.
//
// With -site it shows a site's service catalog instead. With -draw it runs nothing,
// and turns a run's output into the README's picture.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	site := flag.Bool("site", false, "show haproxy following its site with the WAN cut")
	drawing := flag.Bool("draw", false, "read a run's output from standard input, and print it as SVG")
	if flag.Parse(); *drawing {
		if err := draw(os.Stdout, os.Stdin); err != nil {
			fmt.Fprintln(os.Stderr, "Cannot draw the demo:", err)
			os.Exit(1)
		}
		return
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	play := run
	if *site {
		play = runSite
	}
	err := play(ctx, newScreen(os.Stdout))
	interrupted := ctx.Err() != nil
	stop()
	switch {
	case err == nil:
	case interrupted:
		os.Exit(130)
	default:
		fmt.Fprintln(os.Stderr, "\nThe demo failed:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out *screen) error {
	d := &demo{screen: out}
	err := d.play(ctx)
	if d.cluster == nil {
		return err
	}
	if err != nil && ctx.Err() == nil && d.holdover.client != nil {
		d.compare()
		err = fmt.Errorf("%w\n\nThe end of Holdover's log:\n%s", err, d.holdover.client.LogTail(15))
	}
	out.blank()
	return errors.Join(err, out.during("Removing the cluster's processes and files", d.cluster.Close))
}
