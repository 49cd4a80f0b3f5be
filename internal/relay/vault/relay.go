// Package vault stands in for Vault towards the Nomad client.
//
// Templates' requests go through the gate. For logins and renewals it speaks
// Vault's protocol, and leaves the decisions to package tokens.
package vault

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/gate/fingerprint"
	"github.com/nomad-holdover/holdover/internal/relay/vault/tokens"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink/parking"
	"github.com/nomad-holdover/holdover/internal/workload"
)

// Identities knows the JWTs that the client was given, and can get new ones.
type Identities interface {
	Given(jwt string) (given, spent bool)
	Adopted(allocID string) bool
	ForLogin(ctx context.Context, task servicecache.Owner, cluster string) string
}

// Config is what a Relay is made from.
type Config struct {
	Link       *httplink.Link
	Gate       *gate.Gate
	Tasks      *allocrunner.Registry
	Cache      *servicecache.Cache
	Clock      *clock.Clock
	Keeper     *tokens.Keeper
	Identities Identities
	Workloads  workload.Source
	AllocDir   string
	// Login is what Nomad logs in with, unless a job says otherwise.
	Login tokens.Login
	// DefaultLease is how often a template reads a secret that has no lease.
	DefaultLease time.Duration
	// Timeout is Nomad's own limit on a call. Nomad is told to have none, so that
	// calls can be held, and the relay applies it to those that are not.
	Timeout      time.Duration
	Adopter      *adopt.Adopter
	Fingerprints *fingerprint.Keeper
}

// Relay is the http.Handler for one Vault cluster.
type Relay struct {
	Config
	active   atomic.Pointer[url.URL] // the node that a standby last named
	plain    atomic.Bool             // the last whole probe found an active node
	orphaned atomic.Bool             // it found a node that could not reach one
	parked   *parking.Lot
	replays  lastSecond
	purged   purgedPreflights
	adopted  adoptions
}

// New returns a Relay.
func New(config Config) *Relay {
	r := &Relay{Config: config, parked: parking.NewLot()}
	r.purged.entries, r.adopted.owners = map[servicecache.Owner][]servicecache.Entry{}, map[servicecache.Owner]bool{}
	r.Link.Vouches = r.vouches
	r.Tasks.OnForget(func(allocID string, why allocrunner.Why) {
		if r.purged.keep(r.Tasks.Protects); why == allocrunner.Purged {
			r.savePreflights(allocID)
		}
		r.adopted.keep(func(owner servicecache.Owner) bool {
			return r.Tasks.Protects(owner) && (why == allocrunner.Ended || !allocrunner.Picks(allocID, owner.AllocID))
		})
	})
	return r
}

// Run probes Vault and keeps tokens until ctx ends.
func (r *Relay) Run(ctx context.Context) {
	var keeping sync.WaitGroup
	defer keeping.Wait()
	defer r.parked.Close()
	keeping.Go(func() { r.Keeper.Run(ctx, upkeep{r}) })
	keeping.Go(func() { r.adoptCertificates(ctx) })
	r.Link.Run(ctx, r.probe)
}

// call is one request from Nomad.
type call struct {
	httplink.Request
	path  string // under /v1/
	token string
	owner servicecache.Owner
}

func (r *Relay) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	request, err := r.Link.Read(in)
	if err != nil {
		failure(err).Write(w)
		return
	}
	c := call{Request: request, path: strings.TrimPrefix(in.URL.Path, "/v1/"), token: in.Header.Get("X-Vault-Token")}
	if reply := r.answer(in.Context(), &c); reply != nil {
		reply.Write(w)
	} else {
		r.parked.Answer(w, in, func(ctx context.Context, send func(*httplink.Reply)) { r.templateQuery(ctx, c, send) })
	}
}

// answer finds a call's owner, and returns its reply unless it is a template's query.
func (r *Relay) answer(ctx context.Context, c *call) *httplink.Reply {
	// Templates mark their requests; Nomad's own have no such header.
	fromTemplate := c.Header.Get("X-Vault-Request") != ""
	if habits, named := c.habits(); named {
		r.Keeper.SetHabits(habits)
	}
	var known bool
	switch {
	case c.path == "sys/seal-status" && c.token == "":
		return r.fingerprint(ctx, *c)
	case c.write() && !fromTemplate && strings.HasPrefix(c.path, "auth/") && strings.HasSuffix(c.path, "/login"):
		return r.login(ctx, *c)
	case c.token == placeholder && !r.Keeper.Habits().Kills:
		return refusePlaceholder(ctx)
	case c.write() && !fromTemplate && c.path == "auth/token/renew-self":
		c.owner, _ = r.Adopter.VaultHolder(ctx, r.Keeper, c.token)
		return r.renewToken(ctx, *c)
	case c.write() && c.path == "sys/leases/renew":
		if c.owner, known = r.Adopter.VaultHolder(ctx, r.Keeper, c.token); known {
			return r.renewLease(ctx, *c)
		}
	default:
		if c.owner, known = r.Adopter.AwaitVaultHolder(ctx, r.Link.Monitor, r.Keeper, c.token); known {
			return nil
		}
	}
	return r.forward(ctx, c.Request)
}

func (c call) write() bool { return c.Method == http.MethodPut || c.Method == http.MethodPost }

// fingerprint is passed on even in an outage: a sealed Vault answers it, and
// where Vault does not, failing it keeps new Vault jobs off this node. It must
// not wait out a silent link, since Nomad restores no task until it has ended.
func (r *Relay) fingerprint(ctx context.Context, c call) *httplink.Reply {
	r.Fingerprints.Claims(r.Link.ID, "") // only Nomad can reach this socket
	reply := r.Fingerprints.Ask(ctx, r.Link.Monitor, "", func(ctx context.Context) *httplink.Reply { return r.try(ctx, c.Request) })
	if reply.Status >= http.StatusInternalServerError {
		return ownError(statusFinal, unreachable)
	}
	return reply
}

// try is forward for a caller that has something to do instead if Vault is away.
func (r *Relay) try(ctx context.Context, request httplink.Request) *httplink.Reply {
	reply, _ := upstream.Try(ctx, r.Link.Monitor, func(ctx context.Context) *httplink.Reply { return r.forward(ctx, request) })
	return cmp.Or(reply, failure(nil))
}

func (r *Relay) forward(ctx context.Context, request httplink.Request) *httplink.Reply {
	reply, err := r.send(ctx, request)
	if err != nil {
		return failure(err)
	}
	return reply
}

// statusFinal is an error that Vault's client does not try again by itself.
const statusFinal = http.StatusFailedDependency

// unreachable is all that our own errors say. Nomad takes a token for dead if
// an error has words such as "permission denied", which a system error can.
const unreachable = "holdover: Vault unreachable; see `holdover status`"

func failure(err error) *httplink.Reply {
	switch {
	case errors.Is(err, httplink.ErrTooLarge), errors.Is(err, errRedirect):
		return ownError(statusFinal, err.Error())
	case errors.Is(err, context.DeadlineExceeded):
		return ownError(statusFinal, unreachable)
	}
	return ownError(http.StatusServiceUnavailable, unreachable)
}

func ownError(status int, message string) *httplink.Reply {
	return jsonReply(status, struct {
		Errors []string `json:"errors"`
	}{[]string{message}})
}

var jsonHeader = http.Header{"Content-Type": {"application/json"}}

func jsonReply(status int, body any) *httplink.Reply {
	encoded, _ := json.Marshal(body) // of our own plain types
	return &httplink.Reply{Status: status, Header: jsonHeader, Body: encoded}
}
