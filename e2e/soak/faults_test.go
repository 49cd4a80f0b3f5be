//go:build full

package soak

import (
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// A faultType is one way in which an upstream fails all four nodes.
type faultType struct {
	name string
	// severs says that Holdover should see an outage, and no template get an answer.
	severs bool
	// drags says that every call takes seconds.
	drags bool
	// denies says that the upstream is healthy, and may refuse what tasks ask.
	denies bool
	// locksOut says that the test, which goes around the links, cannot write either.
	locksOut bool
	begin    func(*soak, *fault)
}

// A fault is in force. An upstream has one at a time.
type fault struct {
	faultType
	step
	links cluster.Links
	since time.Time
	undo  func() // beside making the links work
}

var (
	cut       = faultType{name: "cut", severs: true, begin: func(_ *soak, f *fault) { f.links.Refuse() }}
	errorPage = faultType{name: "error page", severs: true, begin: func(_ *soak, f *fault) { f.links[0].ErrorPage() }}

	stall = faultType{name: "stall", severs: true, begin: func(_ *soak, f *fault) {
		if f.links.Stall(); f.pick%2 == 0 {
			f.undo = f.links.FlowNewOnly
		}
	}}
	slow = faultType{name: "slow", drags: true, begin: func(_ *soak, f *fault) {
		f.links.Delay(pickFrom([]time.Duration{700 * time.Millisecond, 2 * time.Second, 3 * time.Second}, f.step))
	}}
	stutter = faultType{name: "stutter", drags: true, begin: func(s *soak, f *fault) {
		s.alternate(f, f.links.Stall, 5*time.Second, 3*time.Second)
	}}
	flap = faultType{name: "flap", begin: func(s *soak, f *fault) {
		s.alternate(f, f.links.Refuse, time.Duration(200+f.pick%1500)*time.Millisecond, time.Duration(200+f.pick%700)*time.Millisecond)
	}}

	lostServer = faultType{name: "lost server", begin: func(s *soak, f *fault) { s.killServers(f, 1) }}
	lostQuorum = faultType{name: "lost quorum", locksOut: true, begin: func(s *soak, f *fault) { s.killServers(f, 2) }}

	failingKey = faultType{name: "failing key", begin: func(s *soak, f *fault) {
		s.consulKey.Fail(pickFrom([]int{http.StatusTooManyRequests, http.StatusInternalServerError}, f.step))
		f.undo = s.consulKey.Mend
	}}
	rateLimit = faultType{name: "rate limit", locksOut: true, begin: func(s *soak, f *fault) {
		must.NoError(s.t, s.Vault.ThrottleKV1(s.ctx))
		f.undo = func() { must.NoError(s.t, s.Vault.UnthrottleKV1(s.ctx)) }
	}}
	seal = faultType{name: "seal", severs: true, locksOut: true, begin: func(s *soak, f *fault) {
		must.NoError(s.t, s.Vault.Seal(s.ctx))
		f.undo = func() { must.NoError(s.t, s.Vault.Unseal(s.ctx)) }
	}}
)

// on strikes one of these upstreams, or with none, any.
func (ft faultType) on(kinds []structs.Kind) action {
	return action{ft.name, func(s *soak, step step) {
		if kinds != nil {
			step.kind = pickFrom(kinds, step)
		}
		s.strike(ft, step)
	}}
}

func (ft faultType) onAll() action {
	return action{ft.name + " all", func(s *soak, step step) {
		for _, step.kind = range allKinds {
			s.strike(ft, step)
		}
	}}
}

func (s *soak) strike(ft faultType, step step) {
	s.mend(step.kind)
	s.logf("%s %s", ft.name, step.kind)
	f := &fault{faultType: ft, step: step, undo: func() {}, links: map[structs.Kind]cluster.Links{
		structs.KindNomad: s.ServerLinks(), structs.KindConsul: {s.consulKey.Link}, structs.KindVault: {s.Vault.Link},
	}[step.kind]}
	s.faults[step.kind] = f
	ft.begin(s, f)
	f.since = time.Now()
	s.while(f, step.lasts, func() { s.mend(step.kind) })
}

func (s *soak) mend(kind structs.Kind) {
	if f := s.faults[kind]; f != nil {
		s.logf("mend %s", kind)
		delete(s.faults, kind)
		f.undo()
		f.links.Delay(0)
		f.links.Flow()
	}
}

// unlock ends a fault that keeps the test from writing.
func (s *soak) unlock(kind structs.Kind) {
	if f := s.faults[kind]; f != nil && f.locksOut {
		s.mend(kind)
	}
}

// severedSince returns when the upstream was severed, if it is.
func (s *soak) severedSince(kind structs.Kind) (_ time.Time, severed bool) {
	if f := s.faults[kind]; f != nil && f.severs {
		return f.since, true
	}
	return time.Time{}, false
}

// while is after, unless the fault has ended by then.
func (s *soak) while(f *fault, period time.Duration, fire func()) {
	s.after(period, func() {
		if s.faults[f.kind] == f {
			fire()
		}
	})
}

func (s *soak) alternate(f *fault, fail func(), bad, good time.Duration) {
	fail()
	s.while(f, bad, func() {
		f.links.Flow()
		s.while(f, good, func() { s.alternate(f, fail, bad, good) })
	})
}

func (s *soak) killServers(f *fault, count int) {
	killed := slices.Concat(s.Servers, s.Servers)[f.pick%len(s.Servers):][:count]
	for _, server := range killed {
		must.NoError(s.t, server.Stop(s.ctx, syscall.SIGKILL))
	}
	f.undo = func() {
		for _, server := range killed {
			must.NoError(s.t, server.Start(s.ctx))
		}
	}
}
