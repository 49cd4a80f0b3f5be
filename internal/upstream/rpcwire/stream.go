package rpcwire

import (
	"bufio"
	"sync"

	"github.com/hashicorp/yamux"
)

// Stream is one stream of a Session.
type Stream struct {
	*yamux.Stream
	session  *Session
	reader   *bufio.Reader // only while it has read ahead of a Frame
	onHangUp func()
}

// OnHangUp has call made when the peer closes its half of the Stream. It must not block.
func (st *Stream) OnHangUp(call func()) {
	st.session.mu.Lock()
	defer st.session.mu.Unlock()
	st.onHangUp = call
}

var readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}

// ReadFrame reads the next Frame. Each parked query has two Streams, so one holds
// no buffer while it waits for a Frame, nor after it.
func (st *Stream) ReadFrame() (Frame, error) {
	if st.reader == nil {
		// yamux ends a read of no bytes when there are some to be had.
		if _, err := st.Read(nil); err != nil {
			return Frame{}, err
		}
		st.reader = readers.Get().(*bufio.Reader)
		st.reader.Reset(st)
	}
	defer st.dropBuffers()
	return ReadFrame(st.reader)
}

func (st *Stream) dropBuffers() {
	if st.reader.Buffered() == 0 {
		st.reader.Reset(nil)
		readers.Put(st.reader)
		st.reader = nil
		st.Shrink()
	}
}

// Close ends our half of the Stream.
func (st *Stream) Close() error {
	st.session.mu.Lock()
	delete(st.session.streams, st.StreamID())
	st.session.mu.Unlock()
	return st.Stream.Close()
}
