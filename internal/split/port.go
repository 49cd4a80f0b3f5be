package split

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"syscall"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

// portOffset leaves room above Nomad's three ports, and makes 4656 of 4646.
const portOffset = 10

// clientPort checks the operator's choice, or else takes the first free one.
func clientPort(c *nomadconfig.Combined, chosen int) (int, error) {
	servers := c.Ports()
	switch {
	case chosen < 0 || chosen > math.MaxUint16:
		return 0, fmt.Errorf("-client-port=%d is not a port; give one from 1 to 65535", chosen)
	case slices.Contains(servers, chosen):
		return 0, fmt.Errorf("-client-port=%d is a port that the server keeps; give another", chosen)
	case chosen != 0:
		return chosen, nil // it may be meant for another host
	}
	for port := max(c.HTTPPort, 0) + portOffset; port <= math.MaxUint16; port++ {
		if !slices.Contains(servers, port) && !inUse(port) {
			return port, nil
		}
	}
	return 0, fmt.Errorf("no port above %d is free for the client; give one with -client-port", c.HTTPPort)
}

// inUse binds without listening, so that nobody can connect meanwhile.
func inUse(port int) bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(socket) }() // it carried nothing
	return errors.Is(syscall.Bind(socket, &syscall.SockaddrInet4{Port: port}), syscall.EADDRINUSE)
}
