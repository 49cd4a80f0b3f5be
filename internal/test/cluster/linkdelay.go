package cluster

import (
	"bytes"
	"net"
	"time"
)

// Delay gives the link a round trip, which each new connection pays once more
// for TCP's handshake. A dial still returns at once; package wire has the real
// thing, for root.
func (l *Link) Delay(roundTrip time.Duration) { l.roundTrip.Store(int64(roundTrip)) }

// Delay calls [Link.Delay] on each.
func (ls Links) Delay(roundTrip time.Duration) { ls.each(func(l *Link) { l.Delay(roundTrip) }) }

func (l *Link) oneWay() time.Duration { return time.Duration(l.roundTrip.Load()) / 2 }

// A chunk is the result of one read, and when it reaches the other end.
type chunk struct {
	data []byte
	err  error
	due  time.Time
}

// readAhead reads until an error, so that the delays of chunks overlap. The
// caller closes from, and then drains the channel.
func (l *Link) readAhead(from net.Conn) <-chan chunk {
	chunks := make(chan chunk, 32)
	l.workers.Go(func() {
		defer close(chunks)
		for buffer := make([]byte, 16<<10); ; {
			n, err := from.Read(buffer)
			chunks <- chunk{bytes.Clone(buffer[:n]), err, time.Now().Add(l.oneWay())}
			if err != nil {
				return
			}
		}
	})
	return chunks
}

// hangUp closes c, and lets go of a reader that has more to hand over.
func (l *Link) hangUp(c *linkConn, chunks <-chan chunk) {
	l.mu.Lock()
	c.close()
	l.mu.Unlock()
	for range chunks {
	}
}
