package consul

import (
	"context"
	"encoding/json"
	"net/http"
	"time"
)

// grpcPatience bounds what a silent link adds to the agent's start.
const grpcPatience = 2 * time.Second

// GRPCPort returns the port that Nomad would take from its fingerprint, or zero.
// If Consul is away, the last fingerprint says.
func (r *Relay) GRPCPort(ctx context.Context, token string) int {
	ctx, cancel := context.WithTimeout(ctx, grpcPatience)
	defer cancel()
	request := r.ownRequest("/v1/agent/self")
	request.Header.Set("X-Consul-Token", token)
	body := r.Fingerprints.Last(r.Link.Monitor)
	if reply, err := r.Link.Send(ctx, request); err == nil && reply.Status == http.StatusOK {
		body = reply.Body
	}
	var self struct {
		DebugConfig struct {
			GRPCPort    int
			GRPCTLSPort *int // from Consul 1.14
		}
	}
	_ = json.Unmarshal(body, &self) // with no answer, it is unknown
	port := self.DebugConfig.GRPCPort
	if secure := self.DebugConfig.GRPCTLSPort; secure != nil && request.URL.Scheme == "https" {
		port = *secure
	}
	return max(port, 0) // one that is off is -1
}
