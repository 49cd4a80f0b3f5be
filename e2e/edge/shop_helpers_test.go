//go:build full

package edge

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"
	"golang.org/x/sys/unix"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/internal/test/shop"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// shopTasks are those that keep running.
var shopTasks = []string{"haproxy", shop.Pause, "prices", "orders", "till", "labels", "monitor"}

// A shopView is what each task is and what it answers, as far as it does.
type shopView struct {
	ids     map[string]string // a container's ID, or an exec task's PID
	answers map[string]string
	errs    map[string]error
}

type shopScenario struct {
	*shop.Shop
	cluster *cluster.Cluster
}

// ask sends a task a request, through haproxy for all but the monitor.
func (s shopScenario) ask(t *testing.T, task string) (answer string, err error) {
	is := func(want string) {
		if err == nil && answer != want {
			err = fmt.Errorf("got %q, want %q", answer, want)
		}
	}
	switch task {
	case "haproxy", shop.Pause: // every answer is theirs
	case "orders": // the name under which PostgreSQL has let it in
		if answer, err = s.Ask(t.Context(), task, "login"); err == nil && !strings.HasPrefix(answer, "v-") {
			err = fmt.Errorf("logged in as %q, which Vault did not make", answer)
		}
	case "prices":
		answer, err = s.Ask(t.Context(), "orders", "price")
		is(shop.Price)
	case "monitor":
		answer, err = s.AskMonitor(t.Context())
		is(shop.MonitorSecret)
	default:
		if answer, err = s.Ask(t.Context(), task, "certificate"); err == nil {
			answer, err = serialOf(answer, task+".shop")
		}
	}
	return answer, err
}

func serialOf(certificate, name string) (string, error) {
	block, _ := pem.Decode([]byte(certificate))
	if block == nil {
		return "", fmt.Errorf("%q is no certificate", certificate)
	}
	parsed, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return "", err
	}
	return parsed.SerialNumber.Text(16), parsed.VerifyHostname(name)
}

func (s shopScenario) look(t *testing.T) shopView {
	v := shopView{ids: s.Processes(), answers: map[string]string{}, errs: map[string]error{}}
	containers, err := s.Containers(t.Context())
	maps.Copy(v.ids, containers)
	for _, task := range shopTasks {
		if v.ids[task] == "" {
			v.errs[task] = errors.Join(errors.New("it is not running"), err)
		} else {
			v.answers[task], v.errs[task] = s.ask(t, task)
		}
	}
	return v
}

// serves returns nil if the tasks run and answer.
func (v shopView) serves(tasks ...string) error {
	for _, task := range tasks {
		if err := v.errs[task]; err != nil {
			return fmt.Errorf("%s: %w", task, err)
		}
	}
	return nil
}

// answersAs returns nil if the tasks have the logins and certificates that they had.
func (v shopView) answersAs(before shopView, tasks ...string) error {
	for _, task := range tasks {
		if v.errs[task] == nil && v.answers[task] != before.answers[task] {
			return fmt.Errorf("%s answers %q, and did answer %q", task, v.answers[task], before.answers[task])
		}
	}
	return v.serves(tasks...)
}

// undisturbed returns nil if, besides, none of the tasks has been restarted.
func (v shopView) undisturbed(before shopView, tasks ...string) error {
	for _, task := range tasks {
		if v.ids[task] != before.ids[task] {
			return fmt.Errorf("%s is %.12q and answers %q; it was %.12q and answered %q",
				task, v.ids[task], v.answers[task], before.ids[task], before.answers[task])
		}
	}
	return v.answersAs(before, tasks...)
}

// watch looks at the shop again and again for a period.
func (s shopScenario) watch(t *testing.T, period time.Duration) (views []shopView) {
	for start := time.Now(); time.Since(start) < period; time.Sleep(500 * time.Millisecond) {
		views = append(views, s.look(t))
	}
	return views
}

// settle waits until every task has served, undisturbed, for a period.
func (s shopScenario) settle(t *testing.T, period time.Duration) (view shopView) {
	t.Helper()
	since := time.Now()
	scenario.Eventually(t, scenario.Patience, func() error {
		before := view
		view = s.look(t)
		if err := view.undisturbed(before, shopTasks...); err != nil {
			since = time.Now()
			return err
		}
		if time.Since(since) < period {
			return fmt.Errorf("the shop has been steady only since %s", since)
		}
		return nil
	})
	return view
}

// claim is one assertion. Its failure hides no other.
func claim(t *testing.T, name string, err error) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		if err != nil {
			t.Error(err)
		}
	})
}

// throughout returns nil if the tasks are undisturbed in every view.
func throughout(views []shopView, before shopView, tasks ...string) error {
	for _, view := range views {
		if err := view.undisturbed(before, tasks...); err != nil {
			return err
		}
	}
	return nil
}

// within is eventually for a claim.
func within(limit time.Duration, holds scenario.Condition) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(500 * time.Millisecond) {
		if err := holds(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// statusOf holds if `holdover status` lists the tasks, and each passes the check.
func (s shopScenario) statusOf(t *testing.T, check func(structs.Task) bool, tasks ...string) scenario.Condition {
	return func() error {
		status, err := scenario.ReadStatus(t, s.Node)
		if err != nil {
			return err
		}
		listed := map[string]structs.Task{}
		for _, task := range status.Tasks {
			listed[task.Task] = task
		}
		for _, name := range tasks {
			if task, ok := listed[name]; !ok {
				return fmt.Errorf("%s is not in status", name)
			} else if !check(task) {
				return fmt.Errorf("%s is %s and %s (%s)", name, task.RunState, task.State, task.Reason)
			}
		}
		return nil
	}
}

// serversKeep holds if each job has only ever had one allocation, which runs.
func (s shopScenario) serversKeep(jobs ...string) scenario.Condition {
	return func() error {
		for _, job := range jobs {
			allocs, _, err := s.cluster.API().Jobs().Allocations(job, true, nil)
			if err != nil {
				return err
			}
			var states []string
			for _, alloc := range allocs {
				states = append(states, fmt.Sprintf("%s/%s %s", alloc.DesiredStatus, alloc.ClientStatus, alloc.DesiredDescription))
			}
			if len(allocs) != 1 || allocs[0].DesiredStatus != api.AllocDesiredStatusRun || allocs[0].ClientStatus != api.AllocClientStatusRunning {
				return fmt.Errorf("the allocations of %s are %q", job, states)
			}
		}
		return nil
	}
}

// secretsOnTmpfs returns nil if the tasks have their secrets in memory.
func (s shopScenario) secretsOnTmpfs(t *testing.T, tasks ...string) error {
	for _, task := range tasks {
		dirs, err := filepath.Glob(filepath.Join(s.Node.DataDir(), "alloc", "*", task, "secrets"))
		must.NoError(t, err)
		must.SliceLen(t, 1, dirs)
		var stat unix.Statfs_t
		must.NoError(t, unix.Statfs(dirs[0], &stat))
		if stat.Type != unix.TMPFS_MAGIC {
			return fmt.Errorf("%s is on the disk", dirs[0])
		}
	}
	return nil
}

// logEvents prints what the servers know of each task, since a shop's failures
// are mostly a driver's.
func (s shopScenario) logEvents(t *testing.T) {
	allocs, _, err := s.cluster.API().Allocations().List(nil)
	if err != nil {
		t.Log(err)
	}
	for _, alloc := range allocs {
		for name, state := range alloc.TaskStates {
			var events strings.Builder
			for _, event := range state.Events {
				fmt.Fprintf(&events, "\n%s %s: %s", time.Unix(0, event.Time).UTC().Format(time.TimeOnly), event.Type, event.DisplayMessage)
			}
			t.Logf("%s (%.8s) is %s:%s", name, alloc.ID, state.State, &events)
		}
	}
}
