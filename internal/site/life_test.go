package site

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/memberlist"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// fakeLAN joins hosts on simulated time.
type fakeLAN struct {
	mu     sync.Mutex
	agents map[string]*port // by address
	drops  func(from, to string, udp bool) bool
}

// port is one run of an agent on a fakeLAN.
type port struct {
	lan     *fakeLAN
	address string
	packets chan *memberlist.Packet
	streams chan net.Conn
}

func (l *fakeLAN) listen(address string) (Network, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.agents[address] = &port{l, address, make(chan *memberlist.Packet, 1024), make(chan net.Conn, 1024)}
	return l.agents[address], nil
}

func (l *fakeLAN) drop(drops func(from, to string, udp bool) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drops = drops
}

func (p *port) reach(address string, udp bool) (agent *port, dropped bool) {
	p.lan.mu.Lock()
	defer p.lan.mu.Unlock()
	return p.lan.agents[address], p.lan.drops(p.address, address, udp) || p.lan.drops(address, p.address, udp)
}

func (p *port) WriteTo(packet []byte, address string) (time.Time, error) {
	if to, dropped := p.reach(address, true); to != nil && !dropped {
		to.packets <- &memberlist.Packet{Buf: packet, From: net.UDPAddrFromAddrPort(netip.MustParseAddrPort(p.address)), Timestamp: time.Now()}
	}
	return time.Now(), nil
}

func (p *port) DialTimeout(address string, _ time.Duration) (net.Conn, error) {
	to, dropped := p.reach(address, false)
	if dropped {
		time.Sleep(dialTimeout)
		return nil, os.ErrDeadlineExceeded
	}
	if to == nil {
		return nil, syscall.ECONNREFUSED
	}
	near, far := net.Pipe()
	to.streams <- far
	return near, near.SetDeadline(time.Now().Add(streamTimeout))
}

func (p *port) FinalAdvertiseAddr(ip string, port int) (net.IP, int, error) {
	return net.ParseIP(ip), port, nil
}
func (p *port) PacketCh() <-chan *memberlist.Packet { return p.packets }
func (p *port) StreamCh() <-chan net.Conn           { return p.streams }

func (p *port) Shutdown() error {
	p.lan.mu.Lock()
	defer p.lan.mu.Unlock()
	delete(p.lan.agents, p.address)
	return nil
}

// host is a Node whose name is its address.
type host struct {
	*Site
	ip   string
	stop func()
}

func (h *host) Identity() (id, name, address string) { return h.ip, h.ip, h.ip }
func (*host) Rebooted() []string                     { return nil }
func (*host) Servers(context.Context) (bool, uint64) { return true, 0 }
func (h *host) address() string                      { return h.ip + ":4649" }

func (h *host) start(config Config) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	h.Site, h.stop = New(config), func() { cancel(); running.Wait() }
	h.Restored()
	running.Go(func() { h.Run(ctx) })
}

func (h *host) stateOf(other *host) structs.PeerState {
	status, _, _ := h.Status()
	for _, p := range status.Peers {
		if p.Name == other.ip {
			return p.State
		}
	}
	return ""
}

func onLAN(t *testing.T, silence time.Duration, size int, test func(*testing.T, *fakeLAN, []*host)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // see servers.Run
	synctest.Test(t, func(t *testing.T) {
		lan := &fakeLAN{agents: map[string]*port{}, drops: func(string, string, bool) bool { return false }}
		defer time.Sleep(time.Minute) // memberlist does not wait for its goroutines
		var hosts []*host
		for i := range size {
			n, h := node.New(t, policy.Policy{StaleOK: true}), &host{ip: fmt.Sprint("127.0.2.", i+1)}
			h.start(Config{
				Site: nomadconfig.Site{Name: "shop", Secrets: [][]byte{[]byte("secret")}, Join: []string{"127.0.2.1:4649"}, Port: 4649, Silence: silence},
				Node: h, Tasks: n.Tasks, File: n.File, Clock: n.Clock, Log: hclog.NewNullLogger(), Listen: lan.listen,
			})
			defer func() { h.stop() }()
			hosts = append(hosts, h)
		}
		time.Sleep(10 * time.Second)
		test(t, lan, hosts)
	})
}

func TestADeadPeerIsGoneWithinTenSecondsOfTheSilence(t *testing.T) {
	for _, silence := range []time.Duration{time.Second, 30 * time.Second} {
		for _, restarts := range []int{0, 1, 2, 3, 25} {
			t.Run(fmt.Sprint(silence, "/", restarts), func(t *testing.T) {
				onLAN(t, silence, 3, func(t *testing.T, lan *fakeLAN, hosts []*host) {
					a, b, c := hosts[0], hosts[1], hosts[2]
					for range restarts {
						c.stop()
						c.start(c.Config)
						time.Sleep(1100 * time.Millisecond)
					}
					must.Eq(t, structs.PeerLive, a.stateOf(c))
					lan.drop(func(from, _ string, _ bool) bool { return from == c.address() })
					time.Sleep(silence)
					must.NotEq(t, structs.PeerGone, a.stateOf(c))
					time.Sleep(10 * time.Second)
					must.Eq(t, structs.PeerGone, a.stateOf(c))
					must.Eq(t, structs.PeerGone, b.stateOf(c))

					time.Sleep(time.Minute)
					lan.drop(func(string, string, bool) bool { return false })
					time.Sleep(2 * searchEvery)
					must.Eq(t, structs.PeerLive, a.stateOf(c))
				})
			})
		}
	}
}

func TestNeighboursInTheRingThatDieTogetherAreAllGoneInTime(t *testing.T) {
	onLAN(t, silence, 7, func(t *testing.T, lan *fakeLAN, hosts []*host) {
		lan.drop(func(from, _ string, _ bool) bool { return from >= hosts[4].address() })
		time.Sleep(silence + 10*time.Second)
		for _, survivor := range hosts[:4] {
			for _, dead := range hosts[4:] {
				must.Eq(t, structs.PeerGone, survivor.stateOf(dead))
			}
		}
	})
}

func TestAPeerThatIsHeardInAnyWayStaysLive(t *testing.T) {
	for name, drops := range map[string]func(from, to string, udp bool) bool{
		"through another node": func(from, to string, _ bool) bool { return from == "127.0.2.2:4649" && to == "127.0.2.3:4649" },
		"over TCP alone":       func(_, _ string, udp bool) bool { return udp },
	} {
		t.Run(name, func(t *testing.T) {
			onLAN(t, time.Second, 4, func(t *testing.T, lan *fakeLAN, hosts []*host) {
				b, c := hosts[1], hosts[2]
				lan.drop(drops)
				for range 120 {
					time.Sleep(time.Second)
					must.Eq(t, structs.PeerLive, b.stateOf(c))
				}
			})
		})
	}
}
