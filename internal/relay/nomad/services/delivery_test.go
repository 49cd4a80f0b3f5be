package services

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/durable/seal"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

var alloc = servers.AllocID(1)

// harness is a Queue, and the catalog of the servers behind it.
type harness struct {
	records records
	*servers.Cluster
	t     *testing.T
	log   *durable.Log[Write]
	queue *Queue

	mu      sync.Mutex
	catalog map[string]uint64 // ports by service ID
	order   []string
	status  map[string]string     // of allocations; running unless named, unknown if ""
	fault   func(id string) error // asked before each write
}

func run(t *testing.T, test func(*testing.T, *harness)) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		h := &harness{Cluster: c, t: t, catalog: map[string]uint64{}, status: map[string]string{}, fault: func(string) error { return nil }}
		h.log = durable.OpenLog[Write](durable.Options{Log: c.Link.Log})
		t.Cleanup(h.log.Close)
		c.Handle(MethodUpsert, func(request rpcwire.Value) (rpcwire.Value, error) {
			s := slices.Collect(request.Get("Services").Items())[0]
			return h.apply(s.Get("ID").Text(), s.Get("Port").Uint())
		})
		c.Handle(MethodDelete, func(request rpcwire.Value) (rpcwire.Value, error) { return h.apply(request.Get("ID").Text(), 0) })
		c.Handle("Alloc.GetAllocs", func(request rpcwire.Value) (rpcwire.Value, error) {
			h.mu.Lock()
			defer h.mu.Unlock()
			status, named := h.status[slices.Collect(request.Get("AllocIDs").Items())[0].Text()]
			if named && status == "" {
				return rpcwire.Map{}.Value(), nil
			}
			return rpcwire.Map{"Allocs": rpcwire.Array(rpcwire.Map{"ClientStatus": rpcwire.Text(status)}.Value())}.Value(), nil
		})
		c.Place(alloc, nil)
		h.open()
		test(t, h)
	})
}

func (h *harness) open() {
	h.queue = New(h.Link, h.Tasks, h.log, &h.records)
	h.Go(h.queue.Run)
}

func (h *harness) apply(id string, port uint64) (rpcwire.Value, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.fault(id); err != nil {
		return nil, err
	}
	h.order = append(h.order, id)
	if port != 0 {
		h.catalog[id] = port
	} else if h.catalog[id] == 0 {
		return nil, errors.New("service registration not found")
	} else {
		delete(h.catalog, id)
	}
	return rpcwire.Map{}.Value(), nil
}

func (h *harness) setFault(fault func(string) error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.fault = fault
}

func serviceID(allocID string, n int) string { return fmt.Sprintf("_nomad-task-%s-app-%d", allocID, n) }

// write registers a service, or with port 0 removes it.
func (h *harness) write(id string, port uint64) (err error) {
	request := rpcwire.Map{"ID": rpcwire.Text(id)}
	if port == 0 {
		_, err = h.queue.Delete(context.Background(), request.Value())
		return err
	}
	request["AllocID"], request["Port"] = rpcwire.Text(allocInID.FindString(id)), rpcwire.Uint(port)
	_, err = h.queue.Upsert(context.Background(), rpcwire.Map{"Services": rpcwire.Array(request.Value())}.Value())
	return err
}

func (h *harness) mend() {
	h.Set(servers.Healthy)
	servers.Pass(5 * time.Second)
}

func TestDaysOfCrashesLeaveOneWriteForEachService(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		a, b, c := serviceID(alloc, 1), serviceID(alloc, 2), serviceID(alloc, 3)
		must.NoError(t, h.write(c, 1))
		must.SliceEmpty(t, h.log.Entries())
		h.Cut()
		for hour := range uint64(72) {
			must.NoError(t, errors.Join(h.write(a, 0), h.write(b, 0), h.write(c, 0), h.write(b, hour+1), h.write(a, hour+1)))
			must.SliceLen(t, 3, h.log.Entries())
			h.RestartAfter(time.Hour)
			h.open()
		}
		h.mend()
		must.Eq(t, map[string]uint64{a: 72, b: 72}, h.catalog)
		must.Eq(t, []string{c, c, b, a}, h.order)
		must.SliceEmpty(t, h.log.Entries())
	})
}

func TestARestartDoesNotWaitUntilASlowLinkIsCalledDown(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		const roundTrip = 3 * time.Second
		id := serviceID(alloc, 1)
		h.Link.SetInterval(time.Minute)
		must.NoError(t, h.write(id, 1))
		for range 5 {
			sent := time.Now()
			servers.Pass(roundTrip)
			h.Link.Measure(sent)
		}
		h.Set(servers.Stalled)
		began := time.Now()
		must.NoError(t, errors.Join(h.write(id, 0), h.write(id, 2)))
		must.Between(t, roundTrip, time.Since(began), 4*roundTrip)
		record, _ := h.records.Load(id)
		must.Eq(t, 2, record.(catalog.Record).Port)

		h.mend()
		servers.Pass(3 * time.Minute)
		must.Eq(t, map[string]uint64{id: 2}, h.catalog)
	})
}

func TestBusyServersAreWaitedFor(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		const busy = 9 * time.Second
		h.Handle(MethodDelete, func(rpcwire.Value) (rpcwire.Value, error) {
			time.Sleep(busy)
			return rpcwire.Map{}.Value(), nil
		})
		began := time.Now()
		must.NoError(t, h.write(serviceID(alloc, 1), 0))
		must.Eq(t, busy, time.Since(began))
		must.SliceLen(t, 1, h.Calls(MethodDelete))
	})
}

func TestTheQueueIsBounded(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		h.Cut()
		for n := range maxWrites {
			must.NoError(t, h.write(serviceID(alloc, n), 1))
		}
		must.ErrorIs(t, h.write(serviceID(alloc, maxWrites), 1), errFull)
		must.NoError(t, h.write(serviceID(alloc, 0), 0))
		must.SliceLen(t, maxWrites, h.log.Entries())
	})
}

func TestAFinishedAllocationLeavesNoGhost(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		lost, collected, ended := servers.AllocID(2), servers.AllocID(3), servers.AllocID(4)
		h.status[lost], h.status[collected] = "lost", ""
		for _, id := range []string{lost, collected, ended} {
			h.Place(id, nil)
			must.NoError(t, h.write(serviceID(id, 0), 1))
		}
		h.Cut()
		for _, id := range []string{alloc, lost, collected, ended} {
			must.NoError(t, h.write(serviceID(id, 0), 2))
		}
		h.Tasks.End(ended, true)
		h.mend()
		must.Eq(t, map[string]uint64{serviceID(alloc, 0): 2}, h.catalog)
	})
}

func TestAJobThatOptsOutGetsTheError(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		off := servers.AllocID(2)
		h.Place(off, map[string]string{structs.MetaStaleOK: "false"})
		h.Cut()
		must.ErrorContains(t, h.write(serviceID(off, 0), 1), "unreachable")
		must.SliceEmpty(t, h.log.Entries())
	})
}

func TestADeniedWriteKeepsNoOtherBack(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		denied, other := serviceID(alloc, 1), serviceID(alloc, 2)
		h.Cut()
		must.NoError(t, errors.Join(h.write(denied, 1), h.write(other, 1)))
		h.setFault(func(id string) error { return map[string]error{denied: servers.ErrDenied}[id] })
		h.mend()
		h.Link.Node.HeartbeatAccepted(servers.Token)
		servers.Pass(time.Minute)
		must.Eq(t, map[string]uint64{other: 1}, h.catalog)

		h.setFault(func(string) error { return nil })
		servers.Pass(retryEvery)
		must.Eq(t, map[string]uint64{denied: 1, other: 1}, h.catalog)
	})
}

// From Nomad 2.0.1, with ACLs, the servers deny the deletion of what is not there.
func TestADeniedDeletionEndsOnceTheServersAreBelieved(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		lost, present := servers.AllocID(2), serviceID(alloc, 2)
		h.status[lost] = "lost"
		h.Place(lost, nil)
		must.NoError(t, h.write(present, 1))
		h.Cut()
		must.NoError(t, errors.Join(h.write(serviceID(alloc, 1), 0), h.write(serviceID(lost, 1), 1), h.write(present, 0)))

		// A server that has just started denies everything.
		h.setFault(func(string) error { return servers.ErrDenied })
		h.Set(servers.Healthy)
		h.Link.Node.HeartbeatAccepted(servers.Token)
		servers.Pass(5 * time.Second)
		must.SliceLen(t, 3, h.log.Entries())

		h.setFault(func(id string) error { return map[bool]error{true: servers.ErrDenied}[h.catalog[id] == 0] })
		servers.Pass(time.Minute)
		must.MapEmpty(t, h.catalog)
		must.SliceEmpty(t, h.log.Entries())
	})
}

func TestACrashCannotSendAnOldWriteOverANewerOne(t *testing.T) {
	run(t, func(t *testing.T, h *harness) {
		sealer, err := seal.New([]byte("a key that is long enough for this"))
		must.NoError(t, err)
		disk := durable.Options{Path: filepath.Join(t.TempDir(), "queue.db"), Sealer: sealer, Log: h.Link.Log}
		h.log = durable.OpenLog[Write](disk)
		t.Cleanup(h.log.Close)
		h.Restart()
		h.open()
		afterCrash := func() []durable.Entry[Write] {
			copied := disk
			copied.Path = filepath.Join(t.TempDir(), "queue.db")
			content, err := os.ReadFile(disk.Path)
			must.NoError(t, err)
			must.NoError(t, os.WriteFile(copied.Path, content, 0o600))
			log := durable.OpenLog[Write](copied)
			defer log.Close()
			must.Eq(t, durable.Health{}, log.Health())
			return log.Entries()
		}

		for n := range 10 { // a single round can miss the moment
			id, delivering := serviceID(alloc, n), make(chan struct{})
			h.Cut()
			must.NoError(t, h.write(id, 1))
			must.SliceLen(t, 1, afterCrash())
			h.setFault(func(string) error { close(delivering); return nil })
			h.Set(servers.Healthy)
			<-delivering
			// The crash comes the moment that a newer write could go directly.
			for h.queue.waiting(Write{ID: id}) {
				runtime.Gosched()
			}
			must.SliceEmpty(t, afterCrash())
		}
	})
}

func TestTheServersEndWithTheClientsLastWord(t *testing.T) {
	for seed := range uint64(8) {
		run(t, func(t *testing.T, h *harness) {
			random, faults, want := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, 1)), map[string]uint64{}
			// Deliveries break off midway, as they do when the leader changes.
			h.setFault(func(string) error { return map[int]error{0: errors.New("leadership lost")}[faults.IntN(3)] })
			for step := range uint64(100) {
				switch id := serviceID(alloc, random.IntN(5)); random.IntN(8) {
				case 0:
					h.Set(servers.Mode(random.IntN(4)))
				case 1:
					h.Set(servers.Healthy)
				case 2:
					h.Restart()
					h.open()
				case 3, 4:
					if err := h.write(id, 0); err != nil {
						must.ErrorContains(t, err, "not found")
					}
					delete(want, id)
				default:
					must.NoError(t, h.write(id, step+1))
					want[id] = step + 1
				}
				servers.Pass(time.Duration(random.IntN(1500)) * time.Millisecond)
			}
			h.mend()
			servers.Pass(time.Minute)
			must.True(t, maps.Equal(want, h.catalog), must.Sprintf("seed %d: have %v, want %v", seed, h.catalog, want))
			must.SliceEmpty(t, h.log.Entries())
		})
	}
}

// records keeps the last word on each service.
type records struct{ sync.Map }

func (r *records) Wrote(record catalog.Record)   { r.Store(record.ID, record) }
func (r *records) Waiting(record catalog.Record) { r.Wrote(record) }
