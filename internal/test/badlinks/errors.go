package badlinks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// faultLength outlasts the short retries, Vault's included.
	faultLength = 35 * time.Second
	// quietPeriod is how long a task is stale before it has an event.
	quietPeriod = delay(10 * time.Second)
)

// DeadAuditDevice is a Vault that answers reads with 500. It needs no wire.
func DeadAuditDevice() Row {
	return failingQuery("audit", "Vault's audit device is dead", http.StatusInternalServerError, polledSecret, newAuditDevice)
}

// VaultRateLimit is a Vault that answers reads with 429. It needs no wire.
func VaultRateLimit() Row {
	return failingQuery("rate-limit", "Vault's rate limit is reached", http.StatusTooManyRequests, polledSecret, newQuota)
}

// ConsulError is a Consul that answers one key with the status. It needs no wire.
func ConsulError(status int) Row {
	return failingQuery(fmt.Sprint("consul-", status), fmt.Sprintf("Consul answers %d for one path", status), status, key,
		func(_ context.Context, s *side) (fault, error) { return newFailingPath(s, status) })
}

type faultFigures struct {
	kept     bool
	event    delay
	caughtUp delay
	hidden   error // what an operator should have been shown, and was not
}

func (f faultFigures) String() string {
	switch {
	case !f.kept:
		return "Task killed"
	case f.event == never:
		return fmt.Sprintf("Task kept; no event; caught up: %s", f.caughtUp)
	}
	return fmt.Sprintf("Task kept; stale event: %s; caught up: %s", f.event, f.caughtUp)
}

func failingQuery(name, what string, status int, from source, newFault func(context.Context, *side) (fault, error)) Row {
	return scenario[faultFigures]{
		name:     name,
		fault:    what,
		target:   "Keep the task, show it stale, and catch up",
		cluster:  cluster.Options{Vault: from.kind == structs.KindVault, Consul: from.kind == structs.KindConsul},
		unshaped: true,
		retries:  new(cluster.ShortRetries),
		prepare: func(ctx context.Context, s *side) (err error) {
			if s.fault, err = newFault(ctx, s); err != nil {
				return err
			}
			return withReaders(from)(ctx, s)
		},
		measure: func(ctx context.Context, s *side) (faultFigures, error) { return measureFault(ctx, s, status) },
		judge: func(holdover, stock faultFigures) error {
			return errors.Join(
				unless(stock.kept && stock.caughtUp != never, "stock did not ride it out, so it is no control"),
				unless(holdover.kept, "the task lost its process or its file"),
				unless(holdover.event != never, "no event was sent"),
				unless(holdover.event >= quietPeriod, "the event came within %s", quietPeriod),
				unless(holdover.caughtUp != never, "the task did not catch up"),
				holdover.hidden,
			)
		},
	}.row()
}

func measureFault(ctx context.Context, s *side, status int) (f faultFigures, err error) {
	task, began := s.readers[0], time.Now()
	if err := s.fault.begin(ctx); err != nil {
		return f, err
	}
	if f.event = timeUntil(ctx, faultLength, hasEvent(ctx, task.Task, structs.EventStale)); f.event != never {
		f.event = delay(time.Since(began))
	}
	pause(ctx, time.Until(began.Add(faultLength)))
	f.kept = task.shows(firstValue)()
	if s.isHoldover() {
		f.hidden = s.showsStale(ctx, task, strconv.Itoa(status))
	}

	if err := errors.Join(s.fault.mend(ctx), s.change(ctx, "second")); err != nil {
		return f, err
	}
	if task.Alive() {
		f.caughtUp = timeUntil(ctx, time.Minute, task.shows("second"))
	} else {
		f.caughtUp = never
	}
	if f.kept = f.kept && s.disturbed() == 0; f.kept && s.isHoldover() {
		var complaint error
		timeUntil(ctx, 30*time.Second, func() bool {
			complaint = s.showsRecovery(ctx, task)
			return complaint == nil
		})
		f.hidden = errors.Join(f.hidden, complaint)
	}
	return f, nil
}

func hasEvent(ctx context.Context, task *cluster.Task, eventType string) func() bool {
	return func() bool {
		state, err := task.State(ctx)
		return err == nil && slices.ContainsFunc(state.Events, func(e *api.TaskEvent) bool { return e.Type == eventType })
	}
}

func (s *side) showsStale(ctx context.Context, r reader, cause string) error {
	var status structs.Status
	if err := s.ask(ctx, "status", &status); err != nil {
		return err
	}
	return errors.Join(
		unless(slices.ContainsFunc(status.Tasks, func(t structs.Task) bool {
			return t.AllocID == r.AllocID && t.State == structs.StateStale && strings.Contains(t.Reason, cause)
		}), "status does not show the task stale from a %s: %+v", cause, status.Tasks),
		unless(slices.ContainsFunc(status.Upstreams, func(u structs.Upstream) bool {
			return u.Kind == r.kind && u.State == structs.UpstreamUp
		}), "status does not show %s up: %+v", r.kind, status.Upstreams),
	)
}

func (s *side) showsRecovery(ctx context.Context, r reader) error {
	var status structs.Status
	var history []structs.Outage
	if err := errors.Join(s.ask(ctx, "status", &status), s.ask(ctx, "history", &history)); err != nil {
		return err
	}
	survived := func(t structs.OutageTask) bool {
		return t.AllocID == r.AllocID && t.Worst == structs.StateStale && t.Outcome == structs.OutcomeSurvived
	}
	return errors.Join(
		unless(slices.ContainsFunc(status.Tasks, func(t structs.Task) bool {
			return t.AllocID == r.AllocID && t.State == structs.StateFresh
		}), "status does not show the task fresh again: %+v", status.Tasks),
		unless(slices.ContainsFunc(history, func(o structs.Outage) bool {
			return o.Kind == r.kind && slices.ContainsFunc(o.Tasks, survived)
		}), "history does not list the task as having survived: %+v", history),
	)
}

// ask decodes the output of `holdover <command> -json`.
func (s *side) ask(ctx context.Context, command string, into any) error {
	out, err := s.client.Holdover(ctx, command, "-json")
	if err != nil {
		return err
	}
	if err := json.Unmarshal([]byte(out.Stdout), into); err != nil {
		return fmt.Errorf("%s printed %q: %w", command, out, err)
	}
	return nil
}
