// Package badlinks puts Holdover and tuned stock Nomad through the same bad
// link or fault, side by side, and judges Holdover by a target. Each [Row] is
// both an end-to-end test and a line of the benchmark's table.
//
// Each side has a cluster and a link of its own. Tuned stock has endless
// template retries, a second apart at most. Holdover has its default settings,
// and Nomad's default retries unless a row shortens them. Both have lost_after,
// and Nomad's default heartbeats.
//
// Most rows run on a [wire.Wire], so their process must come from [Isolate].
package badlinks

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/internal/test/wire"
)

// A Row is one link or fault, and what Holdover must do on it.
type Row struct {
	Name          string // for a directory of logs
	Fault, Target string

	// Run plays the scenario. An error means that it could not be measured. The
	// logs of both clients are left in logDir, if that is set.
	Run func(ctx context.Context, logDir string) (Result, error)
}

// A Result is both sides' figures, and the verdict on them.
type Result struct {
	Holdover, Stock string
	Missed          error // nil if the target is met
}

// Rows returns the whole table. Bytes are counted over period, and the long
// outage lasts for outage.
func Rows(period, outage time.Duration) []Row {
	var rows []Row
	for _, roundTrip := range RoundTrips {
		rows = append(rows, Slow(roundTrip))
	}
	return append(rows,
		Reconnect(2*time.Second), Reconnect(4*time.Second), CatchUp(),
		Congested(), AtRest(period, 0.65), SharedAtRest(period), Stalling(period), ShortWindows(), SharedKey(), ManyWatches(),
		DeadAuditDevice(), VaultRateLimit(), ConsulError(429), ConsulError(500),
		LostQuorum(), SilentServer(), LongOutage(outage), StopInSilence(),
	)
}

// Isolate is [wire.Isolate], after getting all that could need a download.
func Isolate(ctx context.Context, args []string) (int, error) {
	for _, name := range []string{programs.Nomad, programs.Vault, programs.Consul} {
		if _, err := programs.Find(ctx, name); err != nil {
			return 0, err
		}
	}
	binary, err := cluster.BuildHoldover(ctx)
	if err != nil {
		return 0, err
	}
	return wire.Isolate(ctx, args, []string{"TESTCLUSTER_HOLDOVER=" + binary})
}

// A scenario measures figures of type F on each side, and compares them.
type scenario[F fmt.Stringer] struct {
	name, fault, target string

	cluster  cluster.Options
	unshaped bool // no wire, and so no need for root
	// retries are Holdover's, if not Nomad's defaults. With short ones, an error that
	// reaches Nomad kills the task.
	retries *cluster.Retries

	prepare func(context.Context, *side) error // starts the client and its tasks
	measure func(context.Context, *side) (F, error)
	judge   func(holdover, stock F) error
}

func (s scenario[F]) row() Row {
	return Row{Name: s.name, Fault: s.fault, Target: s.target, Run: s.run}
}

// starting admits one row at a time to the part that needs the cores, so that
// many can run at once without upsetting each other's timing.
var starting = make(chan struct{}, 1)

func (s scenario[F]) run(ctx context.Context, logDir string) (_ Result, err error) {
	binary, err := cluster.BuildHoldover(ctx)
	if err != nil {
		return Result{}, err
	}
	holdover := &side{name: "holdover", options: cluster.ClientOptions{Holdover: binary, Retries: cluster.DefaultRetries}}
	stock := &side{name: "stock", options: cluster.ClientOptions{Retries: cluster.EndlessRetries}}
	if s.retries != nil {
		holdover.options.Retries = *s.retries
	}
	defer func() { err = errors.Join(err, holdover.close(logDir), stock.close(logDir)) }()

	// onBoth starts the two sides together, so that they follow one schedule.
	sides := []*side{holdover, stock}
	onBoth := func(do func(context.Context, int) error) error {
		group, ctx := errgroup.WithContext(ctx)
		for i, side := range sides {
			group.Go(func() error {
				if err := do(ctx, i); err != nil {
					return fmt.Errorf("%s: %w", side.name, err)
				}
				return nil
			})
		}
		return group.Wait()
	}

	starting <- struct{}{}
	err = onBoth(func(ctx context.Context, i int) error {
		if err := sides[i].startUpstreams(ctx, s.cluster, !s.unshaped); err != nil {
			return err
		}
		return s.prepare(ctx, sides[i])
	})
	<-starting
	if err != nil {
		return Result{}, err
	}

	var figures [2]F
	if err := onBoth(func(ctx context.Context, i int) (err error) {
		figures[i], err = s.measure(ctx, sides[i])
		return errors.Join(err, ctx.Err())
	}); err != nil {
		return Result{}, err
	}
	return Result{Holdover: figures[0].String(), Stock: figures[1].String(), Missed: s.judge(figures[0], figures[1])}, nil
}

// unless returns the complaint, unless ok.
func unless(ok bool, complaint string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(complaint, args...)
}
