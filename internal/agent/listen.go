package agent

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/durable"
	"github.com/nomad-holdover/holdover/internal/upstream"
)

// Relays' ports lie above both Nomad's dynamic ports and the kernel's ephemeral
// ones, so that nothing takes them while the agent restarts.
const (
	firstPort = 61000
	portCount = 4500
	portTries = 100
)

// listenLoopback keeps a relay's port across restarts, since workloads that
// were given it outlive the agent. The first choice follows from the data
// directory, so it holds even if the stored one is lost.
func (n *node) listenLoopback(id upstream.ID) (listener net.Listener, err error) {
	ports := durable.NewTable[int](n.disk.cache, durable.Ports)
	hash := servicecache.Sum(n.config.DataDir, id.String())
	port := firstPort + int(binary.BigEndian.Uint32(hash[:])%portCount)
	last, known := ports.Get(id.String())
	if known {
		port = last
	}
	for range portTries {
		if listener, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err != nil {
			port = firstPort + (port+1-firstPort)%portCount
			continue
		}
		if known && port != last {
			n.log.Warn("a relay's port is taken; workloads that were given it need a restart", "upstream", id.String(), "was", last, "now", port)
		}
		if port != last {
			ports.Set(id.String(), port)
		}
		return listener, nil
	}
	return nil, fmt.Errorf("cannot open the relay for %s: %w", id.Title(), err)
}

// listenSocket opens a socket that only this user can reach.
func (n *node) listenSocket(id upstream.ID) (net.Listener, error) {
	name := string(id.Kind)
	if id.Name != "default" {
		hash := servicecache.Sum(id.Name) // a cluster's name can be any text
		name += fmt.Sprintf("-%x", hash[:6])
	}
	path := filepath.Join(n.disk.socketDir, name+".sock")
	_ = os.Remove(path) // left by an agent that was killed
	listener, err := net.Listen("unix", path)
	if err == nil {
		err = os.Chmod(path, 0o600)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the relay for %s: %w", id.Title(), err)
	}
	return listener, nil
}

func listenURL(listener net.Listener, scheme string) string {
	if listener.Addr().Network() == "unix" {
		scheme = "unix"
	}
	return scheme + "://" + listener.Addr().String()
}

// serve returns a worker for an HTTP server. It has no timeouts for replies,
// which may block or stream for as long as their caller likes.
func serve(listener net.Listener, handler http.Handler) func(context.Context) {
	return func(ctx context.Context) {
		server := &http.Server{
			Handler:           handler,
			BaseContext:       func(net.Listener) context.Context { return ctx },
			ConnContext:       withCaller,
			ReadHeaderTimeout: time.Minute,
			ErrorLog:          log.New(io.Discard, "", 0),
		}
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		_ = server.Serve(listener) // until it is closed
	}
}
