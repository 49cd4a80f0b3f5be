package sim

import (
	"slices"
	"time"

	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
)

// retry is the operator's. Stock Nomad is tuned, and so ignores Attempts.
var retry = policy.Retry{Attempts: 12, Backoff: 250 * time.Millisecond, MaxBackoff: 30 * time.Second}

// rateLimit is consul-template's pause between two requests of a watch.
const rateLimit = 100 * time.Millisecond

// node is a Nomad client.
type node struct {
	isStock bool
	tasks   []*task
	fetches int
}

// task has one template.
type task struct {
	node  *node
	name  string
	keys  []string
	views []*view
	// started is set from its first render, and died from a reboot until its next.
	started, died, unconfirmed bool
	token                      string
	had                        map[string]*memory
}

// view is consul-template's loop for one query.
type view struct {
	task *task
	key  string
	// stopped views get no more turns. A request of theirs that is under way stays so.
	stopped, flown bool
	called         bool // by a roll call, since it last asked
	index          uint64
	retries        int
	has            *answer
	// began is when it was made, asking when it had flown its preflight, and since when it
	// took its answer.
	began, asking, since time.Duration
}

func (n *node) task(name string) *task {
	if i := slices.IndexFunc(n.tasks, func(t *task) bool { return t.name == name }); i >= 0 {
		return n.tasks[i]
	}
	return nil
}

func (t *task) view(key string) *view {
	if i := slices.IndexFunc(t.views, func(v *view) bool { return v.key == key }); i >= 0 {
		return t.views[i]
	}
	return nil
}

func (s *sim) addTask(n *node, name string, keys []string) {
	if s.truth.named[name] < 2 { // once for each node
		s.truth.named[name]++
		t := &task{node: n, name: name, keys: keys, had: map[string]*memory{}}
		n.tasks = append(n.tasks, t)
		s.runTask(t)
	}
}

// runTask starts or restores a task.
func (s *sim) runTask(t *task) {
	switch {
	case t.node.isStock:
		s.buildTemplate(t)
	case s.Kind == Watch:
		s.buildTemplate(t)
		s.wakeAll()
	case t.token == "":
		s.nomadLogsIn(t)
	default:
		s.nomadRenews(t)
		s.buildTemplate(t)
	}
}

func (s *sim) buildTemplate(t *task) {
	t.stopTemplate()
	s.use(t, t.keys)
}

func (t *task) stopTemplate() {
	for _, v := range t.views {
		v.stopped = true
	}
	t.views = nil
}

// use has a template ask for these keys from now on.
func (s *sim) use(t *task, keys []string) {
	if t == nil {
		return
	}
	for _, key := range t.keys {
		if m := t.had[key]; m != nil && !slices.Contains(keys, key) {
			m.mayBeGone = true
		}
	}
	if t.keys = keys; s.Kind != Watch && !t.node.isStock && t.token == "" {
		return
	}
	t.views = slices.DeleteFunc(t.views, func(v *view) bool {
		v.stopped = !slices.Contains(keys, v.key)
		return v.stopped
	})
	for _, key := range keys {
		if t.view(key) == nil {
			v := &view{task: t, key: key, flown: s.Kind == Watch, began: s.now, asking: s.now}
			t.views = append(t.views, v)
			s.askAfter(v, 0)
		}
	}
	s.render(t)
}

func (s *sim) askAfter(v *view, d time.Duration) {
	s.after(d, func() {
		switch {
		case v.stopped:
		case v.task.node.isStock:
			s.askUpstream(v)
		default:
			s.askGate(v)
		}
	})
}

// asks returns the key of the view's next request.
func (v *view) asks() string {
	if !v.flown {
		return preflight
	}
	return v.key
}

// askUpstream is stock Nomad's way. Its token works, unless it was meant to end and has.
func (s *sim) askUpstream(v *view) {
	r := read{key: v.asks(), index: v.index}
	if v.index > 0 {
		r.mode = query.Block
	}
	if name := v.task.name; s.tokenHasEnded(name) {
		r.token = s.upstream.token(s.keptFor(name).Value)
	}
	s.stock.fetches++
	s.agent.calls = append(s.agent.calls, s.sendRead(r, func(got response) {
		if got.verdict == query.Answered {
			s.gotAnswer(v, got.answer, lease)
		} else {
			s.gotError(v)
		}
	}))
}

func (s *sim) gotError(v *view) {
	if v.stopped {
		return
	}
	if t := v.task; v.retries >= retry.Attempts && !t.node.isStock {
		s.failTask(t, "its retries ran out")
		return
	}
	s.askAfter(v, min(retry.Backoff<<min(v.retries, 20), retry.MaxBackoff))
	v.retries++
}

func (s *sim) gotAnswer(v *view, a answer, sleep time.Duration) {
	if v.stopped {
		return
	}
	if !v.flown {
		v.flown, v.asking = true, s.now
		s.askAfter(v, 0)
		return
	}
	v.retries = 0
	switch {
	case s.Kind == Watch && a.index == v.index:
	case s.Kind == Watch && a.index < v.index:
		v.index = 0
	default:
		if v.has == nil || v.has.content() != a.content() {
			v.since = s.now
			if !v.task.node.isStock {
				s.tell("%s has %s = %s", v.task.name, v.key, a)
			}
		}
		if v.has = &a; s.Kind == Watch {
			v.index = a.index
		}
		s.noteTaken(v, a)
		s.render(v.task)
	}
	switch {
	case s.with(Once):
	case s.Kind == Watch:
		s.askAfter(v, rateLimit)
	default:
		s.askAfter(v, time.Duration((0.85+0.1*s.chance.Float64())*float64(sleep)))
	}
}

// render starts a task whose template has all its answers.
func (s *sim) render(t *task) {
	if t.started && !t.died || slices.ContainsFunc(t.views, func(v *view) bool { return v.has == nil }) {
		return
	}
	if t.started, t.died = true, false; !t.node.isStock {
		s.tell("%s starts", t.name)
		s.wakeAll()
	}
}

func (s *sim) failTask(t *task, why string) {
	s.judge(NoError, !t.started || s.with(Exit), "%s fails: %s", t.name, why)
	s.tell("%s fails: %s", t.name, why)
	t.stopTemplate()
	s.ours.tasks = slices.DeleteFunc(slices.Clone(s.ours.tasks), func(other *task) bool { return other == t })
	s.forgetTask(t)
}
