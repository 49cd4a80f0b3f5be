package consul

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/claims"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream"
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
	tasks.OnForget(func(allocID string, why allocrunner.Why) {
		l.table.Keep(func(_ string, stored login) bool {
			return tasks.Alloc(stored.AllocID).Protected() && (why != allocrunner.Purged || !allocrunner.Picks(allocID, stored.AllocID))
		})
		l.mu.Lock()
		defer l.mu.Unlock()
		maps.DeleteFunc(l.answered, func(name string, _ bool) bool {
			_, stored := l.table.Get(name)
			return !stored || why == allocrunner.Revived && strings.HasPrefix(name, allocID+"\n")
		})
	})
	return l
}

// name is a workload and its login's parameters. A login is found whatever its
// partition, which Nomad takes from a fingerprint that fails in an outage.
func (l *logins) name(workload string, asked *url.URL) string {
	for name := range l.table.All() {
		if query, ok := strings.CutPrefix(name, workload); ok {
			if stored, _ := url.ParseQuery(query); without(stored, "partition") == without(asked.Query(), "partition") {
				return name
			}
		}
	}
	return workload + asked.RawQuery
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
		r.Gate.Await(ctx, r.Link.Monitor, allocID)
	}
}

// login forwards a login, and learns whose token comes back.
func (r *Relay) login(w http.ResponseWriter, in *http.Request) {
	request, err := r.Link.Read(in)
	if err != nil {
		failure(err).Write(w)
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
	name := r.logins.name(strings.Join([]string{c.AllocID, c.Task, c.Service, asked.AuthMethod, asked.Meta.RequestedBy, ""}, "\n"), in.URL)
	given, spent := r.Identities.Given(asked.BearerToken)
	stored, replayable := r.logins.table.Get(name)
	replayable = replayable && given && r.Gate.ServesAlloc(c.AllocID, "Consul login", r.Link.View().Healthy)
	reply := r.send(in.Context(), request, replayable)

	var granted struct{ SecretID string }
	switch {
	case reply.Status == http.StatusOK && json.Unmarshal(reply.Body, &granted) == nil && granted.SecretID != "":
		if strings.HasPrefix(asked.Meta.RequestedBy, "nomad_") {
			r.attribute(c, given, granted.SecretID)
		}
		if given {
			r.logins.table.Set(name, login{c.AllocID, granted.SecretID, reply.Body})
			r.logins.answer(name, false)
		}
		r.Tasks.Sync()
	case replayable && (spent || reply.Busy() || !r.Link.Confirm(in.Context()).Up()) && r.logins.answer(name, true):
		reply = stored.reply()
	}
	reply.Write(w)
}

// send forwards a request. If there is a reply to replay, it does not wait out a
// silent link.
func (r *Relay) send(ctx context.Context, request httplink.Request, replayable bool) *httplink.Reply {
	forward := func(ctx context.Context) *httplink.Reply {
		reply, err := r.Link.Send(ctx, request)
		if err != nil {
			return failure(err)
		}
		return reply
	}
	if !replayable {
		return forward(ctx)
	}
	reply, _ := upstream.Try(ctx, r.Link.Monitor, forward)
	return cmp.Or(reply, failure(nil))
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
// login was replayed and Consul still fails.
func (r *Relay) checkReplayedToken(w http.ResponseWriter, in *http.Request) (answered bool) {
	if !in.URL.Query().Has("stale") {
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
			request, _ := r.Link.Read(in) // a GET has no body to fail on
			reply := r.send(in.Context(), request, true)
			if reply.Busy() {
				reply = stored.reply()
			}
			reply.Write(w)
			return true
		}
	}
	return false
}

func (l login) reply() *httplink.Reply {
	return &httplink.Reply{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: l.Body}
}
