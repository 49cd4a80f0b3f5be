package nomad

import (
	"context"
	"sync"

	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// caller is one stream from the client, whose calls come in turn. It has no goroutine
// while its call waits in the gate.
type caller struct {
	*Relay
	session *rpcwire.Session
	stream  *rpcwire.Stream
	streams *sync.WaitGroup // those of the session that are open
	hangUp  context.CancelFunc
}

func (c *caller) serve(ctx context.Context) {
	ctx, c.hangUp = context.WithCancel(ctx)
	switch readType(c.stream) {
	case rpcwire.TypeCalls:
		c.stream.OnHangUp(c.hangUp)
		c.takeCall(ctx)
		return
	case rpcwire.TypeStreaming:
		c.splice(ctx, c.stream)
	}
	c.close()
}

func (c *caller) close() {
	c.hangUp()
	_ = c.stream.Close()
	c.streams.Done()
}

// takeCall reads the next call. Its reply leads to the one after.
func (c *caller) takeCall(ctx context.Context) {
	call, err := c.stream.ReadFrame()
	method, seq, last := call.Method, call.Seq, err != nil
	send := func(reply nomadlink.Reply) {
		frame := rpcwire.Frame{Method: method, Seq: seq, Body: reply.Body}
		if reply.Err != nil {
			frame.Error = reply.Err.Error()
		}
		if method == "" || frame.Write(c.stream) != nil || last {
			c.close()
		} else {
			go c.takeCall(ctx) // on a new stack, which is small
		}
	}
	if err != nil {
		send(nomadlink.Reply{Err: err})
	} else {
		c.answer(ctx, method, call.Body, send)
	}
}

func (c *caller) answer(ctx context.Context, method string, body rpcwire.Value, send func(nomadlink.Reply)) {
	if c.Local != nil {
		if reply, taken, err := c.Local(method, body); taken {
			send(nomadlink.NewReply(reply, err))
			return
		}
	}
	switch _, isQuery := queries[method]; {
	case isQuery:
		c.templateQuery(ctx, method, body, send)
	case c.nodeOnly[method] != nil && c.Link.Node.Sent(body):
		c.client.Store(c.session)
		send(nomadlink.NewReply(c.nodeOnly[method](ctx, body)))
	case c.anyone[method] != nil:
		send(nomadlink.NewReply(c.anyone[method](ctx, body)))
	default:
		send(nomadlink.NewReply(c.Link.Call(ctx, method, body)))
	}
}
