package wire

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

var (
	// loopback is the address that the node's own sockets have.
	loopback = netip.MustParseAddr("127.0.0.1")

	devices atomic.Uint32
)

// A device is a tun device, and the rules that send packets to it.
type device struct {
	*os.File
	node  netip.Addr // what upstreams see the node as
	table uint32
	rules []string
}

func newDevice() (*device, error) {
	if !entered.Load() {
		return nil, errors.New("a wire needs a network namespace of its own: see Isolate and Enter")
	}
	n := devices.Add(1)
	name := fmt.Sprintf("wire%d", n)
	file, err := openTun(name)
	if err != nil {
		return nil, fmt.Errorf("making the tun device %s: %w", name, err)
	}
	d := &device{File: file, node: netip.AddrFrom4([4]byte{127, 1, byte(n >> 8), byte(n)}), table: 1000 + n}
	if err := errors.Join(
		sysctl("conf/"+name+"/route_localnet", "1"),
		sysctl("conf/"+name+"/accept_local", "1"),
		sysctl("conf/"+name+"/rp_filter", "0"),
		ip("link set "+name+" txqueuelen 10000 up", fmt.Sprintf("route add default dev %s src %s table %d", name, loopback, d.table)),
		d.divert("to "+d.node.String()),
	); err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

func openTun(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), name), nil
}

// divert sends the packets that match to the device. "iif lo" means those from
// a socket, so what we write back is delivered.
func (d *device) divert(match string) error {
	rule := fmt.Sprintf("pref 100 iif lo %s lookup %d", match, d.table)
	if err := ip("rule add " + rule); err != nil {
		return err
	}
	d.rules = append(d.rules, rule)
	return nil
}

func (d *device) close() error {
	var commands []string
	for _, rule := range d.rules {
		commands = append(commands, "rule del "+rule)
	}
	return errors.Join(ip(commands...), d.Close())
}
