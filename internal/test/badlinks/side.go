package badlinks

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/wire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// ordinary is a link with nothing wrong.
var ordinary = wire.Shape{RoundTrip: 50 * time.Millisecond}

// everything is all three upstreams, with mutual TLS.
var everything = cluster.Options{Vault: true, Consul: true, TLS: true}

// A side is one client, with upstreams and a link of its own.
type side struct {
	name    string
	options cluster.ClientOptions

	*cluster.Cluster
	client  *cluster.Client
	readers []reader
	closers []io.Closer

	consulSockets int   // before there was a client
	fault         fault // of an upstream that stays healthy

	wire   *wire.Wire
	routes map[structs.Kind]wire.Routes // Nomad's are in the order of Servers
	link   wire.Routes                  // all of them
}

func (s *side) startUpstreams(ctx context.Context, options cluster.Options, shaped bool) (err error) {
	if s.Cluster, err = cluster.Start(ctx, options); err != nil {
		return err
	}
	s.closers = append(s.closers, s.Cluster)
	if !shaped {
		return nil
	}
	if s.wire, err = wire.New(); err != nil {
		return err
	}
	s.closers = append(s.closers, s.wire)
	s.wire.Shape(ordinary)

	links := map[structs.Kind]cluster.Links{structs.KindNomad: s.ServerLinks()}
	if s.Consul != nil {
		links[structs.KindConsul] = cluster.Links{s.Consul.Link}
	}
	if s.Vault != nil {
		links[structs.KindVault] = cluster.Links{s.Vault.Link}
	}
	s.routes = map[structs.Kind]wire.Routes{}
	for kind, links := range links {
		for _, link := range links {
			route, err := s.wire.Route(link.Addr(), link.Target())
			if err != nil {
				return err
			}
			s.routes[kind], s.link = append(s.routes[kind], route), append(s.link, route)
		}
	}
	return nil
}

func (s *side) startClient(ctx context.Context) (err error) {
	s.options.Args = []string{"-log-level=debug"}
	s.client, err = s.StartClient(ctx, s.options)
	return err
}

func (s *side) isHoldover() bool { return s.options.Holdover != "" }

func (s *side) close(logDir string) (err error) {
	if logDir != "" && s.client != nil {
		err = errors.Join(os.MkdirAll(logDir, 0o755), os.WriteFile(filepath.Join(logDir, s.name+".log"), []byte(s.client.Log()), 0o644))
	}
	for _, closer := range s.closers {
		err = errors.Join(err, closer.Close())
	}
	return err
}

// nodeIs returns a test of the status that the servers give the node.
func (s *side) nodeIs(ctx context.Context, status string) func() bool {
	return func() bool {
		node, err := s.client.Node(ctx)
		return err == nil && node.Status == status
	}
}

// loseNode drops all packets for the period, and then for as long as the
// servers still take the node for ready.
func (s *side) loseNode(ctx context.Context, period time.Duration) error {
	s.link.Lose()
	pause(ctx, period)
	return unless(timeUntil(ctx, time.Minute, s.nodeIs(ctx, api.NodeStatusDisconnected)) != never, "the servers did not miss the node")
}
