package cluster

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

const (
	agentHost = "127.0.0.1"

	// Below both the kernel's ephemeral ports and Nomad's dynamic ones, so that
	// nothing takes a port while its agent is down.
	firstPort, portCount = 10000, 10000
)

// ReservePort returns a loopback port that no other cluster, in any process,
// is given until this one is closed.
func (c *Cluster) ReservePort() (int, error) {
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		// An abstract socket is a lock that needs no file and dies with us.
		lock, err := net.Listen("unix", fmt.Sprintf("@testcluster-port-%d", port))
		if err != nil {
			continue
		}
		probe, err := net.Listen("tcp", address(agentHost, port))
		if err != nil {
			_ = lock.Close()
			continue
		}
		stopListening(probe)
		c.onClose(lock)
		return port, nil
	}
	return 0, errors.New("no free loopback port")
}

func (c *Cluster) reservePorts(ports ...*int) (err error) {
	for _, port := range ports {
		if *port, err = c.ReservePort(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) onClose(closer io.Closer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closers = append(c.closers, closer)
}

// stopListening shuts the socket down first. A child that is between fork and
// exec holds a copy of it, which would go on accepting, and keep the port.
func stopListening(listener net.Listener) {
	if raw, err := listener.(*net.TCPListener).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
	}
	_ = listener.Close()
}

func address(host string, port int) string {
	return net.JoinHostPort(host, strconv.Itoa(port))
}
