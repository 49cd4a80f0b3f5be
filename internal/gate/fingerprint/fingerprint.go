// Package fingerprint keeps system jobs on a node that restarts while Vault or
// Consul is away.
//
// At its start Nomad asks each for its version, and makes node attributes of the
// answer. A system job with a vault block is bound to those, and the servers stop
// it when its node returns without them. So the last answer is given again.
//
// That also lets new jobs be placed here, where stock Nomad would keep them away.
// It is therefore done only while a protected system job needs it.
package fingerprint

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/workload"
)

// patience is within the 5 s after which Nomad gives up on Consul.
const patience = 3 * time.Second

// record is an upstream's last answer.
type record struct {
	Token servicecache.Digest
	Body  []byte
}

// Config is what a Keeper is made from.
type Config struct {
	Gate      *gate.Gate
	Tasks     *allocrunner.Registry
	Workloads workload.Source
	File      *durable.File
	// FirstContact is zero until the client has its fingerprints, and goes on to
	// call the servers. A fingerprint that fails after that removes nothing.
	FirstContact func() time.Time
}

// Keeper is safe for concurrent use.
type Keeper struct {
	Config
	table *durable.Table[record]

	mu sync.Mutex
	// awaited has Nomad's token for each upstream that has yet to answer it.
	awaited map[upstream.ID]servicecache.Digest
}

// New returns a Keeper.
func New(config Config) *Keeper {
	return &Keeper{Config: config, table: durable.NewTable[record](config.File, durable.Fingerprints), awaited: map[upstream.ID]servicecache.Digest{}}
}

// Claims reports whether a request of the right kind is Nomad's fingerprint, and
// so for Ask. Applications send the same to Consul, and must get no old answer.
func (k *Keeper) Claims(id upstream.ID, token string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.FirstContact().IsZero() {
		k.awaited[id] = servicecache.Sum(token)
	}
	return k.awaited[id] == servicecache.Sum(token)
}

// Ask returns what fetch does, or the last answer in place of a failure.
func (k *Keeper) Ask(ctx context.Context, from *upstream.Monitor, token string, fetch func(context.Context) *httplink.Reply) *httplink.Reply {
	last, _ := k.table.Get(from.String())
	standBy := last.Token == servicecache.Sum(token) && k.FirstContact().IsZero() && k.needed(from)
	if standBy {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	reply := fetch(ctx)
	switch {
	case reply.Status == http.StatusOK && k.Claims(from.ID, token):
		k.table.Set(from.String(), record{servicecache.Sum(token), reply.Body})
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(k.awaited, from.ID)
	case standBy && reply.Status != http.StatusOK && reply.Status != http.StatusForbidden:
		return &httplink.Reply{Status: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}, Body: last.Body}
	}
	return reply
}

// Last returns an upstream's last answer, or nil.
func (k *Keeper) Last(from *upstream.Monitor) []byte {
	last, _ := k.table.Get(from.String())
	return last.Body
}

func (k *Keeper) needed(from *upstream.Monitor) bool {
	return slices.ContainsFunc(k.Tasks.Allocs(), func(a *allocrunner.Alloc) bool {
		return slices.Contains(k.Workloads(a.ID).Attributes, from.Kind) && k.Gate.ServesAlloc(a.ID, "fingerprint", from.View().Healthy)
	})
}
