package cluster

import (
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// echoLink returns a link to a server that sends back what it gets.
func echoLink(t *testing.T) *Link {
	t.Parallel()
	listener, err := net.Listen("tcp", address(agentHost, 0))
	must.NoError(t, err)
	var echoing sync.WaitGroup
	echoing.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			echoing.Go(func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			})
		}
	})
	ports := new(Cluster)
	port, err := ports.ReservePort()
	must.NoError(t, err)
	link, err := NewLink(address(agentHost, port), listener.Addr().String())
	must.NoError(t, err)
	t.Cleanup(func() {
		must.NoError(t, link.Close())
		must.NoError(t, listener.Close())
		must.NoError(t, ports.closers[0].Close())
		echoing.Wait()
	})
	return link
}

func dial(t *testing.T, link *Link) net.Conn {
	conn, err := net.Dial("tcp", link.Addr())
	must.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func receive(conn net.Conn, wait time.Duration) error {
	_ = conn.SetReadDeadline(time.Now().Add(wait))
	_, err := conn.Read(make([]byte, 1))
	return err
}

func echo(conn net.Conn, wait time.Duration) error {
	if _, err := conn.Write([]byte{1}); err != nil {
		return err
	}
	return receive(conn, wait)
}

const long, brief = 10 * time.Second, 100 * time.Millisecond

func TestLinkRefuses(t *testing.T) {
	link := echoLink(t)
	old := dial(t, link)
	must.NoError(t, echo(old, long))

	link.Refuse()
	must.ErrorIs(t, receive(old, long), syscall.ECONNRESET)
	_, err := net.Dial("tcp", link.Addr())
	must.Error(t, err)

	link.Flow()
	must.NoError(t, echo(dial(t, link), long))
	must.Eq(t, 2, link.Accepted())
}

func TestLinkStallsWithoutLosingBytes(t *testing.T) {
	link := echoLink(t)
	old := dial(t, link)
	must.NoError(t, echo(old, long))

	link.Stall()
	fresh := dial(t, link)
	must.ErrorIs(t, echo(old, brief), os.ErrDeadlineExceeded)
	must.ErrorIs(t, echo(fresh, brief), os.ErrDeadlineExceeded)

	link.Flow()
	must.NoError(t, receive(old, long))
	must.NoError(t, receive(fresh, long))
	must.Eq(t, 2, link.Open())
}

func TestLinkLeavesOldConnectionsHanging(t *testing.T) {
	link := echoLink(t)
	old := dial(t, link)
	must.NoError(t, echo(old, long))

	link.FlowNewOnly()
	must.NoError(t, echo(dial(t, link), long))
	link.Flow()
	must.ErrorIs(t, echo(old, brief), os.ErrDeadlineExceeded)
}

func TestLinkDelaysBytesAndNewConnections(t *testing.T) {
	const roundTrip = 500 * time.Millisecond
	link := echoLink(t)
	link.Delay(roundTrip)
	start := time.Now()
	conn := dial(t, link)
	must.NoError(t, echo(conn, long))
	must.GreaterEq(t, 2*roundTrip, time.Since(start))

	// Writes that follow each other travel together.
	const writes = 10
	start = time.Now()
	for range writes {
		_, err := conn.Write([]byte{1})
		must.NoError(t, err)
		time.Sleep(time.Millisecond * 10)
	}
	_, err := io.ReadFull(conn, make([]byte, writes))
	must.NoError(t, err)
	must.Between(t, roundTrip, time.Since(start), writes*roundTrip/2)
}

func TestLinkServesAnErrorPage(t *testing.T) {
	link := echoLink(t)
	link.ErrorPage()
	response, err := http.Get("http://" + link.Addr() + "/v1/sys/health")
	must.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	must.Eq(t, http.StatusBadGateway, response.StatusCode)
	must.StrContains(t, string(page), "<html>")
}
