package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/programs"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const tasks = 100

// mix is how many queries each task has for each upstream.
type mix struct{ nomad, consul, vault int }

// runTasks starts 100 tasks, each with queries of its own, and waits until all
// are running.
func (b *bench) runTasks(ctx context.Context, name string, queries mix) error {
	c, value := b.cluster, strings.Repeat("x", 64)
	var text strings.Builder
	for i := range max(queries.nomad, queries.consul, queries.vault) {
		path, err := fmt.Sprintf("%s/%d", name, i), error(nil)
		if i < queries.nomad {
			err = c.PutVariable(ctx, path, map[string]string{"value": value})
			fmt.Fprintf(&text, `{{ with nomadVar %q }}{{ .value }}{{ end }}`, path)
		}
		if i < queries.vault {
			err = errors.Join(err, c.Vault.PutKV2(ctx, path, map[string]string{"value": value}))
			fmt.Fprintf(&text, `{{ with secret "kv2/%s" }}{{ .Data.data.value }}{{ end }}`, path)
		}
		// Consul's answers belong to the node, so equal queries would share one.
		for task := 0; i < queries.consul && task < tasks; task++ {
			err = errors.Join(err, c.Consul.Put(ctx, fmt.Sprintf("%s/%d", path, task), value))
		}
		if i < queries.consul {
			fmt.Fprintf(&text, `{{ key (print "%s/" (env "NOMAD_ALLOC_INDEX")) }}`, path)
		}
		if err != nil {
			return err
		}
	}
	_, err := b.node.Submit(ctx, cluster.Job{
		Name: name, Vault: queries.vault > 0, Templates: []cluster.Template{{Text: text.String()}},
		Edit: func(job *nomad.Job) { job.TaskGroups[0].Count = new(tasks) },
	})
	return errors.Join(err, b.awaitStatus(ctx, time.Second, func(s structs.Status) bool {
		running := slices.DeleteFunc(s.Tasks, func(t structs.Task) bool { return t.JobID != name || t.RunState != "running" })
		return len(running) == tasks
	}))
}

func (b *bench) memory(ctx context.Context) error {
	if err := errors.Join(b.runTasks(ctx, "small", mix{4, 3, 3}), pause(ctx, 30*time.Second)); err != nil {
		return err
	}
	// The proxy gets as many secrets to pass on.
	for range 3 * tasks {
		if err := vaultRead(b.proxy.address, b.cluster.Vault.Token, "small/0")(); err != nil {
			return err
		}
	}
	ours, theirs := residentMiB(b.node.PID()), residentMiB(b.proxy.cmd.Process.Pid)
	b.smallMiB = ours
	b.report("Resident memory, 100 tasks of 10 queries", ours, 55, " MiB", "%.0f MiB of it mapped from files", mappedMiB(b.node.PID()))
	b.report("  against vault proxy", ours/theirs, noTarget, "x", "vault proxy %.0f MiB, %.0f mapped from files", theirs, mappedMiB(b.proxy.cmd.Process.Pid))
	return nil
}

func (b *bench) writes(ctx context.Context) error {
	const minutes = 3
	commits, written := b.commits(), procField(b.node.PID(), "io", "write_bytes")
	if err := pause(ctx, minutes*time.Minute); err != nil {
		return err
	}
	commits, written = b.commits()-commits, procField(b.node.PID(), "io", "write_bytes")-written
	b.report("Commits a minute while no data changes", commits/minutes, 1, "", "%.0f KiB each, over %d minutes", written/1024/max(commits, 1), minutes)
	return nil
}

// scale holds ten times as many queries, all of the kinds that block.
func (b *bench) scale(ctx context.Context) error {
	// The window is long enough to take in one of Go's periodic collections.
	const held, window = 100 * tasks, 2 * time.Minute
	if b.smallMiB != 0 {
		if err := b.cluster.StopJob(ctx, "small"); err != nil {
			return err
		}
	}
	if err := b.runTasks(ctx, "large", mix{nomad: 80, consul: 20}); err != nil {
		return err
	}
	if err := pause(ctx, 30*time.Second); err != nil {
		return err
	}
	b.report("10,000 queries on healthy links: resident memory", residentMiB(b.node.PID()), 250, " MiB", "%.0f MiB of it mapped from files", mappedMiB(b.node.PID()))
	b.cluster.Links().Refuse()
	err := b.awaitStatus(ctx, time.Second, func(s structs.Status) bool { return s.Cache.HeldRequests >= held })
	if err := errors.Join(err, pause(ctx, 10*time.Second)); err != nil {
		return err
	}
	used := cpuTime(b.node.PID())
	if err := pause(ctx, window); err != nil {
		return err
	}
	b.report("10,000 held queries: share of a core", 100*float64(cpuTime(b.node.PID())-used)/float64(window), 1, "%", "over %s", window)
	large := residentMiB(b.node.PID())
	b.report("  resident memory", large, 250, " MiB", "%.0f MiB of it mapped from files", mappedMiB(b.node.PID()))
	if b.smallMiB != 0 {
		b.report("  memory, against 1,000 queries", large/b.smallMiB, 10, "x", "%.0f MiB", large)
	}

	b.cluster.Links().Flow()
	flowing, used := time.Now(), cpuTime(b.node.PID())
	if err := b.awaitStatus(ctx, 500*time.Millisecond, func(s structs.Status) bool { return s.Cache.HeldRequests == 0 }); err != nil {
		return err
	}
	b.report("  all answered, after the links return", time.Since(flowing).Seconds(), 5, " s",
		"Holdover used %.1f s of a core meanwhile", (cpuTime(b.node.PID()) - used).Seconds())
	b.report("  the most resident memory in the whole run", procField(b.node.PID(), "status", "VmHWM")/1024, noTarget, " MiB", "VmHWM")
	return b.startUp(ctx)
}

var launched = regexp.MustCompile(`(\S+) \[INFO\]  holdover: starting Nomad`)

func (b *bench) startUp(ctx context.Context) error {
	status, err := b.status(ctx)
	if err != nil {
		return err
	}
	nomad, err := programs.Find(ctx, programs.Nomad)
	if err != nil {
		return err
	}
	var took, validating []time.Duration
	for range 5 {
		// The tasks stay, but Nomad is ended before it starts on 10,000 queries.
		if err := errors.Join(b.node.Stop(ctx, syscall.SIGKILL), pause(ctx, 3*time.Second)); err != nil {
			return err
		}
		start := time.Now()
		if err := exec.CommandContext(ctx, nomad, "config", "validate", b.node.ConfigDir()).Run(); err != nil {
			return err
		}
		validating = append(validating, time.Since(start))

		before, start := len(b.node.Log()), time.Now()
		var line []string
		err := errors.Join(b.node.Launch(), pause(ctx, time.Second), await(ctx, 100*time.Millisecond, func() error {
			if line = launched.FindStringSubmatch(b.node.Log()[before:]); line == nil {
				return errors.New("nomad was not launched")
			}
			return nil
		}))
		if err != nil {
			return err
		}
		at, err := time.Parse("2006-01-02T15:04:05.000Z0700", line[1])
		if err != nil {
			return err
		}
		took = append(took, at.Sub(start))
	}
	slices.Sort(took)
	slices.Sort(validating)
	b.report("Start-up before Nomad is launched", float64(took[2].Milliseconds()), noTarget, " ms",
		"%d entries; %d ms of it is `nomad config validate`", status.Cache.Entries, validating[2].Milliseconds())
	return nil
}

func (b *bench) status(ctx context.Context) (structs.Status, error) {
	return api.NewClient(b.node.DataDir()).Status(ctx)
}

func (b *bench) awaitStatus(ctx context.Context, every time.Duration, holds func(structs.Status) bool) error {
	return await(ctx, every, func() error {
		status, err := b.status(ctx)
		if err == nil && !holds(status) {
			err = fmt.Errorf("still waiting, with %d tasks and %+v", len(status.Tasks), status.Cache)
		}
		return err
	})
}

func (b *bench) awaitUpstreams(ctx context.Context, state structs.UpstreamState) error {
	return b.awaitStatus(ctx, 250*time.Millisecond, func(s structs.Status) bool {
		return !slices.ContainsFunc(s.Upstreams, func(u structs.Upstream) bool { return u.State != state })
	})
}

// commits adds up the transaction numbers in bbolt's two meta pages.
func (b *bench) commits() (total float64) {
	const txidOffset = 64
	paths, _ := filepath.Glob(filepath.Join(b.node.DataDir(), "holdover", "*.db"))
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		total += float64(max(binary.NativeEndian.Uint64(data[txidOffset:]), binary.NativeEndian.Uint64(data[os.Getpagesize()+txidOffset:])))
	}
	return total
}
