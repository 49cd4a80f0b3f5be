package consul

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// login is Consul's reply to one workload's login.
type login struct {
	AllocID string
	Token   string
	Body    []byte
}

// logins are kept because Nomad before 1.10.5 does not keep its Consul tokens.
// It logs in again at every start, and fails the allocation if it cannot.
type logins struct {
	table *durable.Table[login]

	mu       sync.Mutex
	answered map[string]bool // since the agent started; true if by a replay
}

func openLogins(file *durable.File, cluster string, tasks *allocrunner.Registry) *logins {
	l := &logins{table: durable.NewTable[login](file, durable.ConsulLogins.Of(cluster)), answered: map[string]bool{}}
	tasks.OnRetire(func() {
		l.table.Keep(func(_ string, stored login) bool { return tasks.Alloc(stored.AllocID).Protected() })
		l.mu.Lock()
		defer l.mu.Unlock()
		for name := range l.answered {
			if _, ok := l.table.Get(name); !ok {
				delete(l.answered, name)
			}
		}
	})
	return l
}

// answer notes a workload's login, and reports whether it is the first.
func (l *logins) answer(name string, replayed bool) (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, again := l.answered[name]
	if !again || !replayed {
		l.answered[name] = replayed
	}
	return !again
}

// Admit holds an allocation that has never started while Consul is down, if it
// has to log in. Nomad would fail it on the first error.
func (r *Relay) Admit(ctx context.Context, allocID string) {
	if a := r.Tasks.Alloc(allocID); a != nil && slices.Contains(a.ConsulLogins, r.Link.Name) && r.Link.Confirm(ctx).Down() {
		gate.Await(ctx, r.Link.Monitor, r.Tasks, allocID)
	}
}

// login forwards a login, and learns whose token comes back.
func (r *Relay) login(w http.ResponseWriter, in *http.Request) {
	request, err := r.Link.Read(in)
	if err != nil {
		fail(w, err)
		return
	}
	var asked struct {
		AuthMethod, BearerToken string
		Meta                    struct {
			RequestedBy string `json:"requested_by"`
		}
	}
	_ = json.Unmarshal(request.Body, &asked) // Consul will say what is wrong with it
	c := claims.Read(asked.BearerToken)
	name := strings.Join([]string{c.AllocID, c.Task, c.Service, asked.AuthMethod, asked.Meta.RequestedBy, in.URL.RawQuery}, "\n")
	given, spent := r.Identities.Given(asked.BearerToken)
	stored, replayable := r.logins.table.Get(name)
	replayable = replayable && given && r.Tasks.Alloc(c.AllocID).Started()

	var reply *httplink.Reply
	ctx, view := in.Context(), r.Link.View()
	if replayable {
		var cancel context.CancelFunc
		ctx, cancel = view.Bind(ctx)
		defer cancel()
	}
	if !replayable || !view.Down() {
		reply, err = request.Send(ctx, r.Link.Traffic)
	}

	var granted struct{ SecretID string }
	switch {
	case reply != nil && reply.Status == http.StatusOK && json.Unmarshal(reply.Body, &granted) == nil && granted.SecretID != "":
		if strings.HasPrefix(asked.Meta.RequestedBy, "nomad_") {
			r.attribute(c, given, granted.SecretID)
		}
		if given {
			r.logins.table.Set(name, login{c.AllocID, granted.SecretID, reply.Body})
			r.logins.answer(name, false)
		}
		r.Tasks.Sync()
	case replayable && (spent || !r.Link.Confirm(in.Context()).Up()) && r.logins.answer(name, true):
		reply = stored.reply()
	}
	if reply == nil {
		fail(w, err)
		return
	}
	reply.Write(w)
}

// attribute names a token's task. Anyone can log in through this port, so
// claims alone may only keep a token away from the cache, never lead it there.
func (r *Relay) attribute(c claims.Claims, given bool, token string) {
	owner := servicecache.Owner{AllocID: c.AllocID, Task: c.Task}
	credential := allocrunner.NewCredential(structs.KindConsul, token)
	if credential.Service = c.Service != ""; given || credential.Service || !r.Tasks.Protects(owner) {
		r.Tasks.Grant(owner, credential)
	}
}

// checkReplayedToken answers the check that Nomad makes after a login, if that
// login was replayed and Consul is still away.
func (r *Relay) checkReplayedToken(w http.ResponseWriter, in *http.Request) (answered bool) {
	if !r.Link.View().Down() || !in.URL.Query().Has("stale") {
		return false
	}
	for name, stored := range r.logins.table.All() {
		r.logins.mu.Lock()
		due := r.logins.answered[name] && servicecache.Sum(stored.Token) == servicecache.Sum(token(in))
		if due {
			r.logins.answered[name] = false
		}
		r.logins.mu.Unlock()
		if due {
			stored.reply().Write(w)
			return true
		}
	}
	return false
}

func (l login) reply() *httplink.Reply {
	return &httplink.Reply{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: l.Body}
}
