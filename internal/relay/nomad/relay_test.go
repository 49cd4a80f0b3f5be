package nomad

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

func TestAHeldCallEndsWithItsStream(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		w := s.task(nil)
		near, far := net.Pipe()
		s.Go(func(ctx context.Context) { s.relay.serveConn(ctx, far) })
		_, err := near.Write([]byte{rpcwire.TypeMultiplex})
		must.NoError(t, err)
		session, err := rpcwire.Multiplex(near, true)
		must.NoError(t, err)
		defer session.Close()

		s.Cut()
		var streams []*rpcwire.Stream
		for _, path := range []string{"a", "b"} {
			stream, err := session.Open()
			must.NoError(t, err)
			_, err = stream.Write([]byte{rpcwire.TypeCalls})
			must.NoError(t, err)
			must.NoError(t, rpcwire.Frame{Method: "Variables.Read", Body: w.with("Path", path).request}.Write(stream))
			streams = append(streams, stream)
		}
		servers.Pass(time.Minute)
		for i, stream := range streams {
			must.Eq(t, 2-i, s.relay.Gate.Held())
			must.NoError(t, stream.Close())
			servers.Pass(time.Second)
		}
		must.Zero(t, s.relay.Gate.Held())
		must.False(t, session.IsClosed())
	})
}
