// Package siterig runs the site package alone, with no Nomad, as many nodes on
// addresses of the loopback network.
package siterig

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/clock"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/site"
	"github.com/nomad-holdover/holdover/internal/site/catalog"
)

// These are what IPv4 adds to a datagram, and to the ten or so packets of a short connection.
const udpHeaders, tcpHeaders = 28, 10 * 52

var lan = netip.MustParsePrefix("127.0.2.0/24")

// Rig is one site. Its counts are of all its nodes.
type Rig struct {
	Nodes     []*Node
	Sent      atomic.Int64 // bytes
	Elsewhere atomic.Int64 // packets and connections to any address outside the site

	stop    context.CancelFunc
	running sync.WaitGroup
}

// Node is one member, whose servers are away.
type Node struct {
	*site.Site
	id, address string
}

// Identity implements site.Node.
func (n *Node) Identity() (id, name, address string) { return n.id, n.address, n.address }

// Rebooted implements site.Node.
func (*Node) Rebooted() []string { return nil }

// Servers implements site.Node.
func (*Node) Servers(context.Context) (down bool, index uint64) { return true, 0 }

// Register has the node run its nth service.
func (n *Node) Register(nth, port int) {
	n.Wrote(catalog.Record{Service: catalog.Service{
		ID: fmt.Sprintf("_nomad-task-%s-app-service-%d-http", n.id, nth), ServiceName: fmt.Sprint("service-", nth), Namespace: "default",
		NodeID: n.id, Datacenter: "dc1", JobID: "job", AllocID: n.id, Tags: []string{"one", "two"}, Address: n.address, Port: port,
	}})
}

// Start starts nodes that all join the first, on that port.
func Start(ctx context.Context, nodes, port int) *Rig {
	r := &Rig{}
	ctx, r.stop = context.WithCancel(ctx)
	log := hclog.NewNullLogger()
	for i := range nodes {
		n := &Node{id: fmt.Sprintf("%08x-0000-4000-8000-%012x", uint32(i)*2654435761, i), address: fmt.Sprint("127.0.2.", i+1)}
		file := durable.Open(durable.Options{})
		tasks := allocrunner.Open(file, "", policy.Policy{StaleOK: true}, log)
		tasks.Learn(&allocrunner.Alloc{ID: n.id})
		n.Site = site.New(site.Config{
			Site: nomadconfig.Site{
				Name: "rig", Secrets: [][]byte{[]byte("a secret that only this rig has")}, Join: []string{fmt.Sprint("127.0.2.1:", port)},
				Port: port, Silence: 30 * time.Second,
			},
			Node: n, Tasks: tasks, File: file, Clock: clock.Open(file, clock.System()), Log: log,
			Listen: func(address string) (site.Network, error) {
				network, err := site.ListenLAN(address)
				return meter{network, r}, err
			},
		})
		n.Restored()
		r.Nodes = append(r.Nodes, n)
		r.running.Go(func() {
			defer file.Close()
			n.Run(ctx)
		})
	}
	return r
}

// Close stops the nodes.
func (r *Rig) Close() {
	r.stop()
	r.running.Wait()
}

// Await returns once every node has count records with that port, or ctx ends.
func (r *Rig) Await(ctx context.Context, port, count int) error {
	for _, n := range r.Nodes {
		for {
			changed, found := n.Changed(), 0
			for _, record := range n.View("default", "", 0).Records {
				if record.Port == port {
					found++
				}
			}
			if found == count {
				break
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return fmt.Errorf("%s has %d of %d records: %w", n.address, found, count, ctx.Err())
			}
		}
	}
	return nil
}

type meter struct {
	site.Network
	rig *Rig
}

func (m meter) count(address string, bytes int) {
	m.rig.Sent.Add(int64(bytes))
	if to, err := netip.ParseAddrPort(address); err != nil || !lan.Contains(to.Addr()) {
		m.rig.Elsewhere.Add(1)
	}
}

func (m meter) WriteTo(packet []byte, address string) (time.Time, error) {
	m.count(address, len(packet)+udpHeaders)
	return m.Network.WriteTo(packet, address)
}

func (m meter) DialTimeout(address string, timeout time.Duration) (net.Conn, error) {
	m.count(address, tcpHeaders)
	conn, err := m.Network.DialTimeout(address, timeout)
	if err != nil {
		return nil, err
	}
	return meteredConn{conn, m.rig}, nil
}

// meteredConn counts both ways, since the other end does not count.
type meteredConn struct {
	net.Conn
	rig *Rig
}

func (c meteredConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.rig.Sent.Add(int64(n))
	return n, err
}

func (c meteredConn) Write(p []byte) (int, error) {
	c.rig.Sent.Add(int64(len(p)))
	return c.Conn.Write(p)
}
