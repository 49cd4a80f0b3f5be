package site

import (
	"io"
	"log"
	"net"
	"net/netip"
	"time"

	"github.com/hashicorp/memberlist"
)

// dialTimeout is long for a LAN.
const dialTimeout = time.Second

// Network is a node's place on its LAN.
type Network = memberlist.Transport

// lan dials from the address that it listens on, so that a firewall sees one.
type lan struct {
	Network
	dialer net.Dialer
}

// ListenLAN opens the TCP and UDP port of an IP address.
func ListenLAN(address string) (Network, error) {
	at, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	transport, err := memberlist.NewNetTransport(&memberlist.NetTransportConfig{
		BindAddrs: []string{at.Addr().String()}, BindPort: int(at.Port()), Logger: log.New(io.Discard, "", 0),
	})
	if err != nil {
		return nil, err
	}
	return lan{transport, net.Dialer{Timeout: dialTimeout, LocalAddr: &net.TCPAddr{IP: at.Addr().AsSlice()}}}, nil
}

func (l lan) DialTimeout(address string, _ time.Duration) (net.Conn, error) {
	return l.dialer.Dial("tcp", address)
}
