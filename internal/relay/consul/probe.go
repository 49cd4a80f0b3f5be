package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// probe asks for the leader, since a local agent answers much else with its
// servers gone.
func (r *Relay) probe(ctx context.Context, send httplink.Sender) error {
	reply, err := send(ctx, r.ownRequest("/v1/status/leader"))
	if err != nil {
		return err
	}
	var leader string
	switch {
	case reply.Status == http.StatusTooManyRequests:
		// It is there, and only wants fewer requests. Each query fares by itself.
	case reply.Status == http.StatusInternalServerError && strings.Contains(string(reply.Body), "No cluster leader"):
		return upstream.ErrNoLeader
	case reply.Status == http.StatusBadRequest && strings.Contains(string(reply.Body), "HTTPS server"):
		return errors.New("TLS failure: Consul expects https; set consul.ssl")
	case reply.Status != http.StatusOK || json.Unmarshal(reply.Body, &leader) != nil:
		return fmt.Errorf("HTTP %d instead of a leader", reply.Status)
	case leader == "":
		return upstream.ErrNoLeader
	}
	return nil
}

func (r *Relay) ownRequest(path string) httplink.Request {
	request := r.Link.Request(http.MethodGet, path, "")
	if user, password, _ := strings.Cut(r.Auth, ":"); r.Auth != "" {
		(&http.Request{Header: request.Header}).SetBasicAuth(user, password)
	}
	return request
}

// vouches picks the replies that come from servers with a leader.
func vouches(_ httplink.Request, reply *httplink.Reply) bool {
	return (reply.Status == http.StatusOK || reply.Status == http.StatusNotFound) && reply.Header.Get("X-Consul-Knownleader") == "true"
}
