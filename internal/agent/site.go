package agent

import (
	"context"

	"github.com/nomad-holdover/holdover/internal/relay/nomad"
	"github.com/nomad-holdover/holdover/internal/relay/nomad/allocs"
	"github.com/nomad-holdover/holdover/internal/site"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// siteNode is the site.Node.
type siteNode struct {
	*allocs.Replay
	link *nomadlink.Link
}

func (n siteNode) Identity() (id, name, address string) {
	return n.link.Node.ID(), n.Host.Name(), n.Host.Attribute("unique.network.ip-address")
}

func (n siteNode) Servers(ctx context.Context) (down bool, index uint64) {
	return n.link.Settled(ctx).Down(), n.link.Index()
}

func (n *node) openSite(link *nomadlink.Link, replay *allocs.Replay) {
	n.site = site.New(site.Config{
		Site: n.config.Site, Region: n.config.Region, Limit: n.config.Settings.StaleLimit,
		Node: siteNode{replay, link}, Tasks: n.tasks, File: n.disk.cache, Clock: n.clock, Log: n.log,
	})
	n.run(n.site.Run)
}

// afterRestore is for a call that the client makes only once it has restored its allocations.
func (n *node) afterRestore(h nomad.Handler) nomad.Handler {
	return func(ctx context.Context, request rpcwire.Value) (rpcwire.Value, error) {
		n.site.Restored()
		return h(ctx, request)
	}
}
