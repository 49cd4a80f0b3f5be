package consul

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// Twice a minute Nomad asks Consul for its services and checks, and once a minute what
// edition it is. Where Consul is across the link, that is a third of a resting node's
// bytes. keptFor is how long each answer is given again instead.
var keptFor = map[string]time.Duration{
	"/v1/agent/self":     time.Hour,
	"/v1/agent/services": 10 * time.Minute,
	"/v1/agent/checks":   10 * time.Minute,
}

// housekeeping has those answers. They last only while Consul stays up, and nothing is
// written to its agent.
type housekeeping struct {
	mu      sync.Mutex
	answers map[servicecache.Digest]keptAnswer
	writing int
	version int // rises whenever the answers may have changed
}

type keptAnswer struct {
	reply *httplink.Reply
	until time.Time
	view  <-chan struct{} // stands for Consul's state when it was asked
}

// Refresh has the next calls go to Consul, as Nomad expects after a reload.
func (r *Relay) Refresh() { r.housekeeping.changing(0) }

func (h *housekeeping) changing(writes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.answers, h.writing, h.version = nil, h.writing+writes, h.version+1
}

// changesAgent reports whether a request could change what the agent says of itself.
func changesAgent(in *http.Request) bool {
	return in.Method != http.MethodGet && in.Method != http.MethodHead && !strings.HasPrefix(in.URL.Path, "/v1/kv/") &&
		!strings.HasPrefix(in.URL.Path, "/v1/session/") && !strings.HasPrefix(in.URL.Path, "/v1/agent/check/update/")
}

// isHousekeeping reports whether a request is one of those, and surely Nomad's own. An
// application can have Nomad's token, but not its connection.
func (r *Relay) isHousekeeping(in *http.Request) bool {
	query := in.URL.Query()
	return in.Method == http.MethodGet && keptFor[in.URL.Path] > 0 && without(query, "ns", "partition") == "" &&
		r.FromNomad != nil && r.FromNomad(in.Context())
}

func (r *Relay) keepHouse(in *http.Request) *httplink.Reply {
	h, view := &r.housekeeping, r.Link.View()
	name := Digest(token(in), in.URL.Path, in.URL.Query(), in.Header)
	h.mu.Lock()
	kept, version := h.answers[name], h.version
	h.mu.Unlock()
	if view.Up() && kept.view == view.Changed && time.Now().Before(kept.until) {
		return kept.reply
	}

	request, err := r.Link.Read(in)
	if err != nil {
		return failure(err)
	}
	reply := r.send(in.Context(), request, false)
	// Nomad repairs its own services and checks if they change, so it must see that at once.
	ours := in.URL.Path != "/v1/agent/self" && bytes.Contains(reply.Body, []byte(`"_nomad`))
	h.mu.Lock()
	defer h.mu.Unlock()
	if reply.Status == http.StatusOK && !ours && view.Up() && h.version == version && h.writing == 0 {
		if h.answers == nil {
			h.answers = map[servicecache.Digest]keptAnswer{}
		}
		h.answers[name] = keptAnswer{reply, time.Now().Add(keptFor[in.URL.Path]), view.Changed}
	}
	return reply
}
