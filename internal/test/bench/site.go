package main

import (
	"context"
	"runtime"
	"time"

	"github.com/nomad-holdover/holdover/internal/test/siterig"
	"github.com/nomad-holdover/holdover/internal/wait"
)

// site measures 30 nodes of 20 services each, all in this process.
func site(ctx context.Context) error {
	const nodes, services, port, changes = 30, 20, 4649, 10
	const rest = 2 * time.Minute
	ctx, cancel := context.WithTimeout(ctx, rest+2*time.Minute)
	defer cancel()
	b, before := &bench{}, memoryInUse()
	rig := siterig.Start(ctx, nodes, port)
	defer rig.Close()
	for _, n := range rig.Nodes {
		for i := range services {
			n.Register(i, 1)
		}
	}
	if err := rig.Await(ctx, 1, nodes*services); err != nil {
		return err
	}
	wait.For(ctx, 10*time.Second)

	var slowest time.Duration
	for i := range changes {
		began := time.Now()
		rig.Nodes[i].Register(0, 100+i)
		if err := rig.Await(ctx, 100+i, 1); err != nil {
			return err
		}
		slowest = max(slowest, time.Since(began))
	}
	wait.For(ctx, time.Second)
	sent := rig.Sent.Load()
	if !wait.For(ctx, rest) {
		return ctx.Err()
	}

	b.report("A change reaches 30 nodes", slowest.Seconds(), 1, " s", "the slowest of %d", changes)
	b.report("Memory of a site's node", (memoryInUse()-before)/nodes, 8, " MiB", "heap and stacks, with %d records", nodes*services)
	b.report("LAN bytes of a node at rest", 2*float64(rig.Sent.Load()-sent)/nodes/rest.Seconds()/1000, 1, " kB/s", "sent and received, over %s", rest)
	b.report("Packets beyond the site", float64(rig.Elsewhere.Load()), 0, "", "in the whole run")
	b.print()
	return nil
}

func memoryInUse() (mib float64) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapInuse+stats.StackInuse) / (1 << 20)
}
