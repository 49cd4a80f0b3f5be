//go:build full

package wire

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test"
	"github.com/shoenig/test/must"
)

func TestMain(m *testing.M) {
	inside, err := Enter()
	code := 0
	switch {
	case err == nil && inside:
		code = m.Run()
	case err == nil:
		code, err = Isolate(context.Background(), os.Args[1:], nil)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// echoRoute returns a route to a server that sends back what it gets.
func echoRoute(t *testing.T, shape Shape) *Route {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	var echoing sync.WaitGroup
	conns := make(chan net.Conn, 10)
	echoing.Go(func() {
		defer close(conns)
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			conns <- conn
			echoing.Go(func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	w, err := New()
	must.NoError(t, err)
	t.Cleanup(func() {
		must.NoError(t, listener.Close())
		for conn := range conns {
			_ = conn.Close()
		}
		echoing.Wait()
		must.NoError(t, w.Close())
	})
	w.Shape(shape)
	target := listener.Addr().String()
	route, err := w.Route(strings.Replace(target, "127.0.0.1", "127.0.0.2", 1), target)
	must.NoError(t, err)
	return route
}

func dial(t *testing.T, route *Route) net.Conn {
	conn, err := net.DialTimeout("tcp", route.addr.String(), 10*time.Second)
	must.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func echo(t *testing.T, conn net.Conn, bytes int) time.Duration {
	start := time.Now()
	must.NoError(t, conn.SetDeadline(start.Add(30*time.Second)))
	_, err := conn.Write(make([]byte, bytes))
	must.NoError(t, err)
	_, err = io.ReadFull(conn, make([]byte, bytes))
	must.NoError(t, err)
	return time.Since(start)
}

func TestFullWireDelaysAndCounts(t *testing.T) {
	const roundTrip = 600 * time.Millisecond
	route := echoRoute(t, Shape{RoundTrip: roundTrip})
	start := time.Now()
	conn := dial(t, route)
	must.Between(t, roundTrip, time.Since(start), 2*roundTrip)
	must.Between(t, roundTrip, echo(t, conn, 1001), 2*roundTrip)

	// Three packets open the connection and two carry data. Up to two more only
	// acknowledge. Each has 40 to 60 bytes of headers.
	counts := route.Counts()
	must.Between(t, 2002+5*40, counts.Bytes, 2002+7*60)
	must.Eq(t, 1, counts.Dials)
	must.Eq(t, 1, counts.Open)

	must.NoError(t, conn.(*net.TCPConn).CloseWrite())
	_, err := io.ReadAll(conn)
	must.NoError(t, err)
	must.Eq(t, 0, route.Counts().Open)
}

func TestFullWireLosesPacketsAndTCPCatchesUp(t *testing.T) {
	route := echoRoute(t, Shape{})
	conn := dial(t, route)
	echo(t, conn, 1)

	route.Lose()
	before := route.Counts()
	_, err := conn.Write([]byte{1})
	must.NoError(t, err)
	_, err = net.DialTimeout("tcp", route.addr.String(), 1800*time.Millisecond)
	must.ErrorContains(t, err, "timeout")
	must.Eq(t, 2, route.Counts().Since(before).Dials)
	must.NoError(t, conn.SetDeadline(time.Now().Add(100*time.Millisecond)))
	_, err = conn.Read(make([]byte, 1))
	must.ErrorIs(t, err, os.ErrDeadlineExceeded)

	route.Flow()
	must.NoError(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
	_, err = conn.Read(make([]byte, 1))
	must.NoError(t, err)
}

func TestFullDownloadFillsTheSharedQueue(t *testing.T) {
	// A full queue takes half a second.
	const bytesPerSecond, period = 2 * queueBytes, 5 * time.Second
	route := echoRoute(t, Shape{BitsPerSecond: 8 * bytesPerSecond})
	conn := dial(t, route)
	ctx, cancel := context.WithTimeout(t.Context(), period)
	defer cancel()
	var downloading sync.WaitGroup
	defer downloading.Wait()
	downloading.Go(func() {
		received, err := route.wire.Download(ctx)
		test.NoError(t, err)
		test.Between(t, 0.5, float64(received)/period.Seconds()/bytesPerSecond, 1)
	})
	var slowest time.Duration
	for ctx.Err() == nil {
		slowest = max(slowest, echo(t, conn, 1))
	}
	must.Greater(t, 500*time.Millisecond, slowest)
}
