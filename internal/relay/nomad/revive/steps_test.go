package revive

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Each seed has the two agents take turns in another order, and among those
// turns kills them, loses the last unsynced write, and has the link come and go.
func TestARevivalEndsWellWhateverInterruptsIt(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			onMachine(t, func(t *testing.T, m *machine) {
				m.fail()
				m.pass(delay + stepEvery)
				synced, _ := m.table.Get(id)
				must.Eq(t, decided, synced.Phase)

				chance := rand.New(rand.NewPCG(seed, 0))
				for range 60 {
					switch chance.IntN(12) {
					case 0:
						m.restart()
					case 1:
						m.table.Set(id, synced)
						m.restart()
					case 2:
						m.servers.State = []structs.UpstreamState{structs.UpstreamUp, structs.UpstreamDown}[chance.IntN(2)]
					case 3, 4, 5:
						m.takeList()
						if rec, _ := m.table.Get(id); rec.Phase >= dropping {
							synced = rec
						}
					case 6, 7, 8:
						m.work()
					default:
						m.advance(t.Context())
					}
					must.True(t, m.Outlived(id, 0), must.Sprint("the failure would reach the servers"))
				}
				m.pass(5 * time.Second)

				must.Eq(t, 1, m.starts)
				m.mustHaveAll()
				must.Eq(t, allocrunner.Progress{Started: true, State: "running", Restarts: 1}, m.Tasks.Alloc(id).Tasks[0].Progress)
				must.False(t, m.Outlived(id, 1))
				must.True(t, m.advance(t.Context()))
			})
		})
	}
}

func TestItKeepsToTheDelayAndTheAttemptsThroughRestarts(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		for starts := range 2 {
			var rearmed []string
			m.fail()
			m.pass(delay - time.Second)
			m.restart()
			m.Tasks.OnForget(func(id string, why allocrunner.Why) {
				if why == allocrunner.Revived {
					rearmed = append(rearmed, id)
				}
			})
			m.pass(time.Second)
			must.False(t, m.Outlived(id, uint64(starts)))
			m.pass(3 * time.Second)
			must.Eq(t, starts+1, m.starts)
			must.Eq(t, []string{id}, rearmed)
		}
		m.mustHaveAll()

		m.fail()
		m.pass(time.Minute)
		must.StrContains(t, m.Outlook(id), "no further attempt")
		must.NoError(t, m.Revive(id))
		m.pass(3 * time.Second)
		must.Eq(t, 3, m.starts)

		// The operator's word was for once, and took no attempt.
		m.fail()
		m.pass(time.Minute)
		must.Eq(t, 3, m.starts)
		rec, _ := m.table.Get(id)
		must.SliceLen(t, 2, rec.Attempts)
	})
}

func TestWhatStandsInTheWayIsNamedAndNothingIsTouched(t *testing.T) {
	withMeta := func(key, value string) func(*machine) {
		return func(m *machine) {
			m.place(func(a *allocrunner.Alloc) { a.Tasks[0].Meta = map[string]string{key: value} })
		}
	}
	for want, obstacle := range map[string]func(*machine){
		"can be reached":       func(m *machine) { m.servers.State = structs.UpstreamRecovering },
		"have stopped it":      func(m *machine) { m.place(func(a *allocrunner.Alloc) { a.Stopping = true }) },
		"stop_on_client_after": func(m *machine) { m.place(func(a *allocrunner.Alloc) { a.StopAfter = time.Hour }) },
		"never started": func(m *machine) {
			m.place(func(a *allocrunner.Alloc) { a.Tasks = append(a.Tasks, allocrunner.Task{Name: "late"}) })
		},
		"yet to end":                            func(m *machine) { m.report("running", true) },
		"not protected":                         withMeta(structs.MetaStaleOK, "false"),
		"stale limit":                           withMeta(structs.MetaStaleLimit, "2s"),
		"driver healthy":                        func(m *machine) { m.unhealthy = true },
		"identities":                            func(m *machine) { m.needs.Identified = false },
		"CSI volume":                            func(m *machine) { m.needs.CSI = true },
		"nothing is cached for its Vault token": func(m *machine) { m.lacks = []string{"its Vault token"} },
		"other tasks too":                       func(m *machine) { m.withheld = true },
	} {
		t.Run(want, func(t *testing.T) {
			onMachine(t, func(t *testing.T, m *machine) {
				m.fail()
				obstacle(m)
				m.pass(2 * delay)
				must.StrContains(t, m.Outlook(id), want)
				must.StrNotContains(t, m.Outlook(id), "alloc revive")
				must.ErrorContains(t, m.Revive(id), want)
				must.False(t, m.Outlived(id, 0))
				m.mustHaveAll()
			})
		})
	}
}

func TestNothingIsDecidedOnUnsureGround(t *testing.T) {
	for name, doubt := range map[string]func(*machine){
		"a report is under way": func(m *machine) { m.reporting = true },
		"Nomad has it running":  func(m *machine) { m.stored = Tasks },
		"the disk is lost": func(m *machine) {
			m.File = durable.Open(durable.Options{Path: filepath.Join(m.AllocDir, "absent", "cache.db"), Log: m.Log})
			m.t.Cleanup(m.File.Close)
			m.restart()
		},
	} {
		t.Run(name, func(t *testing.T) {
			onMachine(t, func(t *testing.T, m *machine) {
				m.fail()
				doubt(m)
				m.pass(2 * delay)
				must.False(t, m.Outlived(id, 0))
				m.mustHaveAll()
			})
		})
	}
}

func TestTheFailureIsReleasedIfNomadDoesNotDestroyIt(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.needs.Reschedule.Attempts, m.runner = 1, false // so nothing destroys it
		m.fail()
		m.pass(time.Minute)
		must.True(t, m.Outlived(id, 0))
		m.pass(stuckAfter)
		must.False(t, m.Outlived(id, 0))
		m.mustHaveAll()
	})
}

func TestAnAllocationThatStockNomadHasRunSinceIsLeftAlone(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		m.fail()
		m.pass(delay + stepEvery)
		m.stored = Tasks
		m.restart()
		m.pass(time.Minute)
		m.mustHaveAll()
	})
}

func TestALinkThatATaskMadeIsNotFollowed(t *testing.T) {
	onMachine(t, func(t *testing.T, m *machine) {
		outside := t.TempDir()
		must.NoError(t, os.RemoveAll(m.path("alloc/data")))
		must.NoError(t, os.Symlink(outside, m.path("alloc/data")))
		m.fail()
		m.pass(2 * delay)
		must.Eq(t, 1, m.starts)
		must.DirExists(t, outside)
		target, err := os.Readlink(m.path("alloc/data"))
		must.NoError(t, err)
		must.Eq(t, outside, target)
	})
}

func TestWhatWasKeptStaysForAsLongAsTheServersListTheAllocation(t *testing.T) {
	for _, listed := range []bool{true, false} {
		onMachine(t, func(t *testing.T, m *machine) {
			m.fail()
			m.pass(delay + 2*stepEvery)
			if m.Tasks.End(id, true); !listed {
				m.Tasks.Assign(nil)
			}
			must.True(t, m.advance(t.Context()))
			must.MapEmpty(t, m.table.All())
			must.DirNotExists(t, filepath.Join(m.AllocDir, "holdover-kept-"+id))
			if listed {
				m.mustHaveAll()
			}
		})
	}
}

func TestAPoststopTaskThatWaitsForAnswersIsGivenUp(t *testing.T) {
	for state, starts := range map[string]int{"pending": 1, "running": 0} {
		onMachine(t, func(t *testing.T, m *machine) {
			m.place(func(a *allocrunner.Alloc) {
				tidy := allocrunner.Task{Name: "tidy", Poststop: true, Vault: &allocrunner.Vault{}, Progress: allocrunner.Progress{State: state}}
				a.Tasks = append(a.Tasks, tidy)
			})
			m.poststopWaits = true
			m.fail()
			m.pass(2 * delay)
			must.Eq(t, starts, m.starts)
			m.mustHaveAll()
		})
	}
}
