//go:build full

package soak

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/tally"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const (
	// patience bounds the way back from any mix of faults.
	patience = 90 * time.Second
	// refill is by when a template asks again for an answer that was purged.
	refill = 6 * time.Minute
)

// calm ends every fault, and expects everything to settle. It must then follow
// one more change, which a template that has died would miss.
func (s *soak) calm() {
	s.logf("calm")
	for _, kind := range allKinds {
		s.mend(kind)
	}
	s.fireTimers(time.Now().Add(time.Hour))
	s.converge()
	s.renewNeighbours()
	s.converge()
	for _, kind := range allKinds {
		s.change(kind)
	}
	s.converge()
	status, err := s.status(s.twin)
	must.NoError(s.t, err)
	for id, t := range s.tasks {
		if !slices.ContainsFunc(status.Warnings, func(w structs.Warning) bool { return w.AllocID == id }) {
			t.purged = time.Time{}
		}
	}
}

// converge waits for every task. One that is late is held against its node, and
// replaced so that the run can go on.
func (s *soak) converge() {
	for began := time.Now(); ; {
		s.endControls(time.Now().Add(time.Hour))
		s.watch(500 * time.Millisecond)
		s.redeployTheFallen(s.nodes...)
		err := errors.Join(s.tasksConverged(began), s.jobsConverged(), s.servicesConverged(), s.statusConverged())
		if err == nil {
			return
		}
		if time.Since(began) > 2*patience {
			s.fail("no convergence after %s: %v", 2*patience, err)
			return
		}
	}
}

func (s *soak) jobsConverged() error {
	for _, j := range s.jobs {
		for _, n := range j.nodes {
			if t := s.latest(j, n); t == nil || !t.wanted() {
				return fmt.Errorf("release %d of %s has no allocation on %s", j.release[n], j.name, n)
			}
		}
	}
	return nil
}

func (s *soak) tasksConverged(began time.Time) (errs error) {
	for _, t := range s.tasks {
		if t.gone {
			continue
		}
		err := s.taskConverged(t)
		if err == nil {
			s.judged(tally.Convergence, t)
			continue
		}
		errs = errors.Join(errs, fmt.Errorf("%s %w", t, err))
		// The control is not waited for as long, since nothing is asked of it.
		waited := min(time.Since(began), time.Since(t.placed))
		if (waited > patience || t.node == s.control && waited > mostLag) && !s.stuck(t) {
			s.broken(t, "did not converge: it %v", err)
		}
	}
	return errs
}

func (s *soak) taskConverged(t *task) error {
	switch alive := t.Alive(); {
	case t.node == s.control && !t.wanted():
		return nil // one that Nomad has forgotten runs on for ever
	case alive != t.wanted():
		return fmt.Errorf("has alive=%t", alive)
	case !alive:
		return nil
	}
	for _, kind := range t.job.reads {
		if t.rendered[kind] != s.written[kind] {
			return fmt.Errorf("has version %d from %s, want %d", t.rendered[kind], kind, s.written[kind])
		}
	}
	switch {
	case t.reported != api.AllocClientStatusRunning:
		return fmt.Errorf("is %s to the servers", t.reported)
	case s.awaitsNewNames(t):
		return fmt.Errorf("has the queries of renaming %d, want %d", t.names, s.names)
	case t.values()["override"] != "":
		return errors.New("still has an override")
	case t.job.noop:
	case !t.current() && (t.interrupted || s.renderedWhileStarting(t)):
		if time.Since(s.renderedAt(t)) < inFlight || t.hasNewTokenFile() {
			return errors.New("may yet restart")
		}
		s.lose(t, tally.RestartMissed)
		t.spoilt = true
		return errors.New("has missed a restart")
	case !t.current():
		return errors.New("has not restarted on its new values or token")
	case t.token() != "" && !t.lateToken && !s.tokenWorks(t.token()):
		return errors.New("has a dead Vault token")
	}
	return nil
}

func (s *soak) renderedAt(t *task) time.Time {
	file, err := os.Stat(t.RenderedPath(0))
	must.NoError(s.t, err)
	return file.ModTime()
}

// hasNewTokenFile reports whether Nomad has only just written the task a token.
func (t *task) hasNewTokenFile() bool {
	file, err := os.Stat(filepath.Join(t.Dir(), "secrets", "vault_token"))
	return err == nil && time.Since(file.ModTime()) < inFlight
}

// renderedWhileStarting reports whether the task's file last changed before its
// start was complete. Stock Nomad drops the restart for such a change, although
// the process may already have been given the old environment.
func (s *soak) renderedWhileStarting(t *task) bool {
	state, err := t.State(s.ctx)
	if err != nil {
		return false
	}
	before := state.StartedAt.Sub(s.renderedAt(t))
	return before > 0 && before < settling
}

func (s *soak) servicesConverged() error {
	services, _, err := s.API().Services().Get(s.twin.service, nil)
	if err != nil {
		return err
	}
	var registered, want []string
	for _, service := range services {
		registered = append(registered, service.AllocID)
	}
	lists := map[string][]string{"the servers": registered}
	for _, t := range s.tasks {
		if t.node != s.control && t.wanted() && t.job.service {
			want = append(want, t.AllocID)
		}
		if t.node != s.control && t.wanted() && t.job.lister {
			lists[t.String()] = strings.Fields(t.Rendered(1))
		}
	}
	slices.Sort(want)
	for who, got := range lists {
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the site's instances are %.8s for %s, want %.8s", got, who, want)
		}
	}
	return nil
}

func (s *soak) statusConverged() error {
	for _, n := range s.site() {
		status, err := s.status(n)
		if err != nil {
			return err
		}
		for _, upstream := range status.Upstreams {
			if upstream.State != structs.UpstreamUp {
				return fmt.Errorf("%s is %s on %s", upstream.Kind, upstream.State, n)
			}
		}
		for _, t := range status.Tasks {
			if t.State != structs.StateFresh {
				return fmt.Errorf("allocation %.8s is %s on %s: %s", t.AllocID, t.State, n, t.Reason)
			}
		}
		status.Warnings = slices.DeleteFunc(status.Warnings, func(w structs.Warning) bool {
			t := s.tasks[w.AllocID]
			return w.Code == "not-cached" && t != nil && time.Since(t.purged) < refill
		})
		jobs := len(slices.DeleteFunc(slices.Clone(s.jobs), func(j *job) bool { return !slices.Contains(j.nodes, n) }))
		if len(status.Tasks) != jobs || status.Cache.HeldRequests > 0 || !status.Cache.Durable || len(status.Warnings) > 0 {
			return fmt.Errorf("%s shows %d tasks for %d jobs, cache %+v, warnings %v", n, len(status.Tasks), jobs, status.Cache, status.Warnings)
		}
	}
	return nil
}
