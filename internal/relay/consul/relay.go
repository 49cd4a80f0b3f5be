// Package consul stands in for Consul towards the Nomad client.
//
// The queries that templates make go through the gate. Everything else, from
// Nomad and from the workloads that inherit its Consul address, streams through
// with no buffering and no timeout.
package consul

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httputil"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/gate/fingerprint"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink"
	"github.com/nomad-holdover/holdover/internal/upstream/httplink/parking"
)

// Identities knows the JWTs that the client was given.
type Identities interface {
	Given(jwt string) (given, spent bool)
}

// Config is what a Relay is made from.
type Config struct {
	Link         *httplink.Link
	Auth         string // "user:password" for a proxy in front of Consul
	Gate         *gate.Gate
	Tasks        *allocrunner.Registry
	Identities   Identities
	Adopter      *adopt.Adopter
	File         *durable.File
	Fingerprints *fingerprint.Keeper
	// FromNomad, if set, reports whether a request is surely Nomad's own.
	FromNomad func(context.Context) bool
}

// Relay is the http.Handler for one Consul cluster.
type Relay struct {
	Config
	proxy        *httputil.ReverseProxy
	parked       *parking.Lot
	logins       *logins
	housekeeping housekeeping
}

// New returns a Relay.
func New(config Config) *Relay {
	r := &Relay{Config: config, parked: parking.NewLot(), logins: openLogins(config.File, config.Link.Name, config.Tasks)}
	r.Link.Vouches = vouches
	r.proxy = &httputil.ReverseProxy{
		Transport:     r.Link,
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0), // it would log paths, and tokens in them
		ErrorHandler:  func(w http.ResponseWriter, _ *http.Request, err error) { failure(err).Write(w) },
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
func (r *Relay) Run(ctx context.Context) {
	defer r.parked.Close()
	r.Link.Run(ctx, r.probe)
}

func (r *Relay) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	if changesAgent(in) {
		r.housekeeping.changing(1)
		defer r.housekeeping.changing(-1)
	}
	switch {
	case in.Method == http.MethodPost && in.URL.Path == "/v1/acl/login":
		r.login(w, in)
	case in.Method == http.MethodGet && in.URL.Path == "/v1/acl/token/self" && r.checkReplayedToken(w, in):
	default:
		if label, owner, ok := r.recognise(in); ok {
			r.templateQuery(w, in, label, owner)
		} else if in.Method == http.MethodGet && in.URL.Path == "/v1/agent/self" && r.Fingerprints.Claims(r.Link.ID, token(in)) {
			r.fingerprint(in).Write(w)
		} else if r.isHousekeeping(in) {
			r.keepHouse(in).Write(w)
		} else {
			r.proxy.ServeHTTP(w, in)
		}
	}
}

func (r *Relay) fingerprint(in *http.Request) *httplink.Reply {
	return r.Fingerprints.Ask(in.Context(), r.Link.Monitor, token(in), func(ctx context.Context) (reply *httplink.Reply) {
		request, err := r.Link.Read(in)
		if err == nil {
			reply, err = r.Link.Send(ctx, request)
		}
		if err != nil {
			return failure(err)
		}
		return reply
	})
}

// failure is our own error.
func failure(err error) *httplink.Reply {
	message := "holdover: Consul unreachable; see `holdover status`"
	if errors.Is(err, httplink.ErrTooLarge) {
		message = err.Error()
	}
	return &httplink.Reply{Status: http.StatusBadGateway, Header: http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, Body: []byte(message + "\n")}
}

// shared is the owner of queries that name no task.
var shared = servicecache.Owner{}
