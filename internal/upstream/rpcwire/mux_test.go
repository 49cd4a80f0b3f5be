package rpcwire

import (
	"bytes"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// slowClose keeps yamux in the middle of closing until it is released.
type slowClose struct {
	net.Conn
	released chan struct{}
}

func (c slowClose) Close() error {
	<-c.released
	return c.Conn.Close()
}

func sessions(t *testing.T, near, far net.Conn) (dialler, listener *Session) {
	dialler, err := Multiplex(near, true)
	must.NoError(t, err)
	listener, err = Multiplex(far, false)
	must.NoError(t, err)
	t.Cleanup(func() { _, _ = dialler.Close(), listener.Close() })
	return dialler, listener
}

func TestReadersAreReleasedBeforeTheSessionHasClosed(t *testing.T) {
	for name, end := range map[string]func(ours *Session, theirs net.Conn) error{
		"by us":       func(ours *Session, _ net.Conn) error { return ours.Close() },
		"by the peer": func(_ *Session, theirs net.Conn) error { return theirs.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			var wg sync.WaitGroup
			defer wg.Wait()
			near, far := net.Pipe()
			released := make(chan struct{})
			defer close(released)
			ours, _ := sessions(t, slowClose{near, released}, far)
			stream, err := ours.Open()
			must.NoError(t, err)

			failed := make(chan error, 1)
			wg.Go(func() {
				_, err := stream.Read(make([]byte, 1))
				failed <- err
			})
			wg.Go(func() { _ = end(ours, far) })
			select {
			case err := <-failed:
				must.Error(t, err)
				must.True(t, ours.IsClosed())
			case <-time.After(10 * time.Second):
				t.Error("the reader spins until the session has closed")
			}
		})
	}
}

// Twelve bytes of data look like a header, and must not be held back as one.
func TestDataOfAnySizeCrossesASession(t *testing.T) {
	near, far := net.Pipe()
	dialler, listener := sessions(t, near, far)
	out, err := dialler.Open()
	must.NoError(t, err)
	in, err := listener.Accept()
	must.NoError(t, err)
	for _, size := range []int{1, 12, 16 << 10, 16<<10 + 1, 100 << 10} {
		sent, got := bytes.Repeat([]byte{0, 0, 0, 1}, size)[:size], make([]byte, size)
		_, err = out.Write(sent)
		must.NoError(t, err)
		_, err = io.ReadFull(in, got)
		must.NoError(t, err)
		must.True(t, bytes.Equal(sent, got))
	}
}

func TestAStreamKeepsWhatItHasReadAhead(t *testing.T) {
	near, far := net.Pipe()
	dialler, listener := sessions(t, near, far)
	out, err := dialler.Open()
	must.NoError(t, err)
	in, err := listener.Accept()
	must.NoError(t, err)

	var together bytes.Buffer
	bodies := []Value{Text("one"), Text(strings.Repeat("x", 100<<10)), Text("three")}
	for _, body := range bodies {
		must.NoError(t, Frame{Method: "Test.Call", Body: body}.Write(&together))
	}
	_, err = together.WriteTo(out)
	must.NoError(t, err)
	must.NoError(t, out.Close())
	for _, body := range bodies {
		frame, err := in.ReadFrame()
		must.NoError(t, err)
		must.True(t, bytes.Equal(body, frame.Body))
	}
	must.Nil(t, in.reader)
	_, err = in.ReadFrame()
	must.ErrorIs(t, err, io.EOF)
}
