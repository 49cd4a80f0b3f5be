package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// What web renders, before and after its password changes.
const (
	oldLogin = "app:one@db1"
	newLogin = "app:two@db1"
)

const slowRoundTrip = 4 * time.Second

// settings are both clients'. Vault's retries stay as they are, since they are
// also how long Holdover lets a new job wait.
const settings = `stale_reboot = true
nomad_retry { attempts = 3 }
consul_retry { attempts = 3 }`

// Each job is the one that some step costs a stock client.
var (
	web = cluster.Job{Name: "web", Vault: true, Templates: []cluster.Template{{
		Text: `{{ with nomadVar "db" }}{{ .user }}{{ end }}:{{ with secret "kv1/db" }}{{ .Data.password }}{{ end }}@{{ key "db/host" }}`,
	}}}
	worker = cluster.Job{Name: "worker", Templates: []cluster.Template{{
		Text: `{{ with nomadVar "queue" }}{{ .user }}{{ end }}`, ChangeMode: "noop",
	}}}
	plain  = cluster.Job{Name: "plain"}
	report = cluster.Job{Name: "report", Vault: true, Templates: []cluster.Template{{
		Text: `{{ with secret "kv1/db" }}{{ .Data.password }}{{ end }}`,
	}}}
)

type demo struct {
	*screen
	cluster         *cluster.Cluster
	stock, holdover node
	jobs            []string // in the order of their submission
}

func (d *demo) play(ctx context.Context) error {
	steps := []struct {
		title string
		play  func(context.Context) error
	}{
		{"Two clients, the same jobs", d.start},
		{"The link is slow", d.slowLink},
		{"Someone pushes a wrong Vault policy", d.pushWrongPolicy},
		{"Consul and Vault go away", d.cutUpstreams},
		{"A new job arrives", d.submitNewJob},
		{"The servers go away too, and both agents restart", d.restartAgents},
		{"The staleness is in plain sight", d.showStaleness},
		{"The power fails", d.cutPower},
		{"Everything comes back, with a new password", d.mend},
	}
	d.title("Holdover: the same outage, with and without it")
	d.say("This runs real Nomad, Consul and Vault on loopback for about three minutes. Every PID, value and " +
		"status below is read from that cluster. Ctrl-C stops it and cleans up.")
	d.say("Both clients have the same configuration. Their templates' retries for Nomad and Consul are " +
		"shortened from 5 minutes to 2 seconds, and failed tasks are not rescheduled.")
	for i, step := range steps {
		d.title(fmt.Sprintf("%d/%d  %s", i+1, len(steps), step.title))
		if err := step.play(ctx); err != nil {
			return err
		}
	}
	d.say("To try it on a node of your own, see website/start.md.")
	return nil
}

func (d *demo) start(ctx context.Context) error {
	var binary string
	if err := d.during("Getting nomad, consul and vault (slow the first time)", func() error {
		for _, name := range []string{programs.Nomad, programs.Consul, programs.Vault} {
			if _, err := programs.Find(ctx, name); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	if err := d.during("Building holdover", func() (err error) {
		binary, err = cluster.BuildHoldover(ctx)
		return err
	}); err != nil {
		return err
	}
	if err := d.during("Starting a Nomad server, Consul and Vault", func() (err error) {
		if d.cluster, err = cluster.Start(ctx, cluster.Options{Consul: true, Vault: true}); err != nil {
			return err
		}
		return errors.Join(
			d.cluster.PutVariable(ctx, "db", map[string]string{"user": "app"}),
			d.setWorkerUser(ctx, "app"),
			d.cluster.Consul.Put(ctx, "db/host", "db1"),
			d.setPassword(ctx, "one"),
		)
	}); err != nil {
		return err
	}

	d.stock.suffix = "-stock"
	d.stock.options = cluster.ClientOptions{Retries: cluster.DefaultRetries, Template: settings}
	d.holdover.options = d.stock.options
	d.holdover.options.Holdover = binary
	if err := d.during("Starting `nomad agent` and `holdover agent`", func() error {
		return d.onBoth(func(n *node) error { return n.start(ctx, d.cluster) })
	}); err != nil {
		return err
	}
	if err := d.during("Running three jobs on each", func() error {
		if err := d.submit(ctx, web, worker, plain); err != nil {
			return err
		}
		return d.onBoth(func(n *node) error { return n.waitStarted(ctx) })
	}); err != nil {
		return err
	}
	d.blank()
	d.say("web renders a login from a Nomad variable, a Vault secret and a Consul key. worker renders " +
		`another variable, with change_mode = "noop". plain has no template.`)
	d.compare()
	return d.untouched()
}

func (d *demo) slowLink(ctx context.Context) error {
	d.cluster.Links().Delay(slowRoundTrip)
	defer d.cluster.Links().Delay(0)
	d.say(fmt.Sprintf("Every round trip now takes %.0f seconds, as on a busy satellite link. Slow is not down: "+
		"whatever reaches stock Nomad must reach Holdover. worker's variable changes, and then changes back.", slowRoundTrip.Seconds()))
	for _, user := range []string{"slow", "app"} {
		if err := d.setWorkerUser(ctx, user); err != nil {
			return err
		}
		h := &d.holdover
		promise := all(h.running(web, 1, oldLogin), h.running(plain, 1, ""))
		if err := d.watch(ctx, fmt.Sprintf("Waiting for %q to reach both", user), promise,
			d.stock.running(worker, 1, user), h.running(worker, 1, user), h.fresh(ctx)); err != nil {
			return err
		}
		d.compare()
	}
	return nil
}

func (d *demo) pushWrongPolicy(ctx context.Context) error {
	d.say("The new policy denies web its secret. Stock Nomad says nothing, and would kill web once its " +
		"retries ran out. Under Holdover web keeps its last render for as long as it takes, and says why.")
	h := &d.holdover
	if err := d.cluster.Vault.SetTaskRules(ctx, cluster.VaultTaskRules+`path "kv1/db" { capabilities = ["deny"] }`); err != nil {
		return err
	}
	var status cluster.Output
	if err := d.watch(ctx, "Waiting for web's next read", d.untouched, func() (err error) {
		if status, err = h.client.Holdover(ctx, "status"); err == nil && !strings.Contains(status.Stdout, "WARNING (denied)") {
			err = errors.New("holdover status shows no denial")
		}
		return err
	}); err != nil {
		return err
	}
	_, tasks, _ := strings.Cut(status.Stdout, "\nTasks\n")
	d.command("holdover status", "...\nTasks\n"+tasks)
	if err := d.cluster.Vault.SetTaskRules(ctx, cluster.VaultTaskRules); err != nil {
		return err
	}
	return d.watch(ctx, "Putting the policy right", d.untouched, h.fresh(ctx))
}

func (d *demo) cutUpstreams(ctx context.Context) error {
	d.cluster.Consul.Link.Refuse()
	d.cluster.Vault.Link.Refuse()
	d.say("When a template runs out of retries, Nomad kills its task, however healthy. Endless retries " +
		"would get stock Nomad through this step, but not through the later ones.")
	if err := d.watch(ctx, "Waiting out the retries", d.untouched, d.stock.dead(web)); err != nil {
		return err
	}
	d.compare()
	return nil
}

func (d *demo) submitNewJob(ctx context.Context) error {
	d.say("report needs the secret that web already has. A task that has never started gets nothing " +
		"from the cache, so under Holdover it waits for Vault.")
	if err := d.during("Submitting it to both clients", func() error { return d.submit(ctx, report) }); err != nil {
		return err
	}
	waits := all(d.stillWaiting, d.holdover.reportedAs(ctx, report, api.AllocClientStatusPending))
	if err := d.watch(ctx, "Giving it time to start", waits, d.stock.reportedAs(ctx, report, api.AllocClientStatusFailed)); err != nil {
		return err
	}
	d.compare()
	return nil
}

func (d *demo) restartAgents(ctx context.Context) error {
	d.cluster.ServerLinks().Refuse()
	d.say("A restarted agent renders every template again, and there is nobody left to ask. Holdover " +
		"answers from its encrypted cache on disk.")
	if err := d.during("Restarting both agents", func() error {
		return d.onBoth(func(n *node) error { return n.client.Restart(ctx, syscall.SIGTERM) })
	}); err != nil {
		return err
	}
	if err := d.watch(ctx, "Waiting out the retries", d.stillWaiting, d.stock.dead(worker)); err != nil {
		return err
	}
	d.compare()
	return nil
}

func (d *demo) showStaleness(ctx context.Context) error {
	client, id := d.holdover.client, d.holdover.tasks[web.Name].AllocID[:8]
	status, err := client.Holdover(ctx, "status")
	if err != nil {
		return err
	}
	d.command("holdover status", status.String())
	if status.ExitCode != 2 || !strings.Contains(status.Stdout, string(structs.StateStale)) {
		return fmt.Errorf("holdover status exits %d, and should exit 2 and show stale tasks", status.ExitCode)
	}

	d.say("Nomad's own CLI and UI show it too, as task events. This is the stock binary, asking the " +
		"cut-off client about web:")
	alloc, err := client.Nomad(ctx, "alloc", "status", id)
	if err != nil {
		return err
	}
	_, events, _ := strings.Cut(alloc.Stdout, "Recent Events:\n")
	if !strings.Contains(events, structs.EventStale) {
		return fmt.Errorf("nomad alloc status shows no %q event:\n%s", structs.EventStale, alloc)
	}
	d.command("nomad alloc status "+id, "...\nRecent Events:\n"+events)
	return d.watch(ctx, "Letting the outage go on", d.stillWaiting)
}

func (d *demo) cutPower(ctx context.Context) error {
	d.say("Agents and tasks die at once, and the links are still cut. Stock Nomad starts nothing until " +
		"it hears from a server. With stale_reboot = true, Holdover starts what was running.")
	if err := d.during("Killing everything on both nodes, and booting them", func() error {
		return d.onBoth(func(n *node) error { return n.client.Reboot(ctx) })
	}); err != nil {
		return err
	}
	h := &d.holdover
	if err := d.watch(ctx, "Waiting for the tasks", h.neverStarted(report),
		h.running(web, 2, oldLogin), h.running(worker, 2, "app"), h.running(plain, 2, "")); err != nil {
		return err
	}
	d.compare()
	return nil
}

func (d *demo) mend(ctx context.Context) error {
	d.say(`The password in Vault changes from "one" to "two", and the links return. web should restart ` +
		"once with it, report should start, and the others should be left alone.")
	if err := d.setPassword(ctx, "two"); err != nil {
		return err
	}
	d.cluster.Links().Flow()
	h := &d.holdover
	leftAlone := all(h.running(worker, 2, "app"), h.running(plain, 2, ""))
	recovered := all(h.running(web, 3, newLogin), h.follow(ctx, report), h.running(report, 1, "two"), h.fresh(ctx))
	if err := d.watch(ctx, "Waiting for `holdover status` to say that all is fresh", leftAlone, recovered); err != nil {
		return err
	}
	if err := d.watch(ctx, "Waiting for the stock client to reconnect", leftAlone, d.stock.running(plain, 2, ""), recovered); err != nil {
		return err
	}
	d.compare()
	d.say(fmt.Sprintf("Running now: %d of %d on stock Nomad, %d of %[2]d under Holdover. With rescheduling "+
		"on, the servers would replace stock Nomad's failed tasks now that the outage is over.", d.stock.alive(), len(d.jobs), h.alive()))
	return nil
}

func (d *demo) setPassword(ctx context.Context, password string) error {
	return d.cluster.Vault.PutKV1(ctx, "db", map[string]string{"password": password})
}

func (d *demo) setWorkerUser(ctx context.Context, user string) error {
	return d.cluster.PutVariable(ctx, "queue", map[string]string{"user": user})
}

// untouched holds while Holdover's first three tasks have their first PIDs.
func (d *demo) untouched() error {
	h := &d.holdover
	return all(h.running(web, 1, oldLogin), h.running(worker, 1, "app"), h.running(plain, 1, ""))()
}

func (d *demo) stillWaiting() error { return all(d.untouched, d.holdover.neverStarted(report))() }

const (
	// leastWatch lets a step be read, and outlasts the short retries, so that a
	// task which is alive at its end was not merely about to die.
	leastWatch = 8 * time.Second
	mostWatch  = 90 * time.Second
)

// watch waits for the goals, and fails at once if the promise is broken.
func (d *demo) watch(ctx context.Context, what string, promise condition, goals ...condition) error {
	return d.during(what, func() error {
		for start := time.Now(); ; {
			if err := promise(); err != nil {
				return err
			}
			if waited := time.Since(start); waited >= leastWatch {
				if err := all(goals...)(); err == nil || waited >= mostWatch {
					return err
				}
			}
			select {
			case <-time.After(250 * time.Millisecond):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
}
