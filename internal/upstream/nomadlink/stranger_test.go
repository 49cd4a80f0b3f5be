package nomadlink_test

import (
	"bufio"
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/relay/nomad"
	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// pipeListener accepts the connections that are sent to it.
type pipeListener chan net.Conn

func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{} }
func (l pipeListener) Close() error   { close(l); return nil }
func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) call(t *testing.T, method string, body rpcwire.Value) rpcwire.Frame {
	near, far := net.Pipe()
	l <- far
	_, err := near.Write([]byte{rpcwire.TypeMultiplex})
	must.NoError(t, err)
	session, err := rpcwire.Multiplex(near, true)
	must.NoError(t, err)
	defer session.Close()
	stream, err := session.Open()
	must.NoError(t, err)
	_, err = stream.Write([]byte{rpcwire.TypeCalls})
	must.NoError(t, err)
	must.NoError(t, rpcwire.Frame{Method: method, Body: body}.Write(stream))
	reply, err := rpcwire.ReadFrame(bufio.NewReader(stream))
	must.NoError(t, err)
	return reply
}

// Queueing, replaying and the node's token are all behind HandleNode.
func TestAStrangersCallIsOnlyForwarded(t *testing.T) {
	text := rpcwire.Text
	strangers := []rpcwire.Map{
		{},
		{"AuthToken": text("other")},
		{"AuthToken": text("other"), "NodeID": text(servers.NodeID)},
		{"AuthToken": text("other"), "NodeID": text(servers.NodeID), "SecretID": text("wrong")},
		{"AuthToken": text("other"), "Node": rpcwire.Map{"ID": text("another"), "SecretID": text("wrong")}.Value()},
	}
	own := []rpcwire.Map{
		{"AuthToken": text(servers.Token)},
		{"AuthToken": text(servers.Secret)},
		{"AuthToken": text("newer"), "SecretID": text(servers.Secret)},
		{"AuthToken": text("newer")}, // now that the secret has vouched for it
	}
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		listener := make(pipeListener)
		var handled atomic.Int64
		relay := nomad.New(nomad.Config{Listener: listener, Link: c.Link, Tasks: c.Tasks})
		relay.HandleNode("Test.Call", func(context.Context, rpcwire.Value) (rpcwire.Value, error) {
			handled.Add(1)
			return rpcwire.Map{}.Value(), nil
		})
		c.Go(relay.Run)

		c.Handle("Test.Call", func(rpcwire.Value) (rpcwire.Value, error) { return nil, servers.ErrDenied })
		for i, request := range strangers {
			body := request.Value()
			must.Eq(t, servers.ErrDenied.Error(), listener.call(t, "Test.Call", body).Error)
			must.Eq(t, []rpcwire.Value{body}, c.Calls("Test.Call")[i:])
		}
		c.Cut()
		for _, request := range strangers {
			must.StrContains(t, listener.call(t, "Test.Call", request.Value()).Error, "unreachable")
		}
		must.Zero(t, handled.Load())
		must.Eq(t, servers.NodeID, c.Link.Node.ID())

		for _, request := range own {
			must.Eq(t, "", listener.call(t, "Test.Call", request.Value()).Error)
		}
	})
}
