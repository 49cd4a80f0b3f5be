// Package consul stands in for Consul towards the Nomad client.
//
// The queries that templates make go through the gate. Everything else, from
// Nomad and from the workloads that inherit its Consul address, streams through
// with no buffering and no timeout.
package consul

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"strings"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
)

// Identities knows the JWTs that the client was given.
type Identities interface {
	Given(jwt string) (given, spent bool)
}

// Config is what a Relay is made from.
type Config struct {
	Link       *httplink.Link
	Auth       string // "user:password" for a proxy in front of Consul
	Gate       *gate.Gate
	Tasks      *allocrunner.Registry
	Identities Identities
	File       *durable.File
}

// Relay is the http.Handler for one Consul cluster.
type Relay struct {
	Config
	proxy  *httputil.ReverseProxy
	logins *logins
}

// New returns a Relay.
func New(config Config) *Relay {
	r := &Relay{Config: config, logins: openLogins(config.File, config.Link.Name, config.Tasks)}
	r.proxy = &httputil.ReverseProxy{
		Transport:     r.Link.Traffic,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // it would log paths, and tokens in them
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { fail(w, err) },
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL, p.Out.Host = r.Link.URL(p.In.URL), ""
			for _, name := range []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := p.In.Header[name]; ok {
					p.Out.Header[name] = values
				}
			}
		},
	}
	return r
}

// Run probes Consul until ctx ends.
func (r *Relay) Run(ctx context.Context) { r.Link.Run(ctx, r.probe) }

func (r *Relay) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	switch {
	case in.Method == http.MethodPost && in.URL.Path == "/v1/acl/login":
		r.login(w, in)
	case in.Method == http.MethodGet && in.URL.Path == "/v1/acl/token/self" && r.checkReplayedToken(w, in):
	default:
		if label, owner, ok := r.recognise(in); ok {
			r.query(w, in, label, owner)
		} else {
			r.proxy.ServeHTTP(w, in)
		}
	}
}

// probe asks for the leader, since a local agent answers much else with its
// servers gone.
func (r *Relay) probe(ctx context.Context) error {
	request := r.Link.Request(http.MethodGet, "/v1/status/leader", "")
	if user, password, _ := strings.Cut(r.Auth, ":"); r.Auth != "" {
		(&http.Request{Header: request.Header}).SetBasicAuth(user, password)
	}
	reply, err := request.Send(ctx, r.Link.Probes)
	if err != nil {
		return err
	}
	var leader string
	switch {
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

func fail(w http.ResponseWriter, err error) {
	message := "holdover: Consul unreachable; see `holdover status`"
	if errors.Is(err, httplink.ErrTooLarge) {
		message = err.Error()
	}
	http.Error(w, message, http.StatusBadGateway)
}

// shared is the owner of queries that name no task.
var shared = servicecache.Owner{}
