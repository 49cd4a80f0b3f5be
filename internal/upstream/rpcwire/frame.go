package rpcwire

import (
	"bufio"
	"io"
)

// The first byte of a connection, or of a stream within one, says what follows.
const (
	TypeCalls     byte = 0x01 // requests and replies, in turn
	TypeTLS       byte = 0x04 // a handshake, then another type byte
	TypeStreaming byte = 0x05 // one opaque call, such as logs or exec
	TypeMultiplex byte = 0x06 // yamux
)

// Frame is a request or a reply: a header and one body, with no length.
type Frame struct {
	Method string
	Seq    uint64
	Error  string
	Body   Value
}

// ReadFrame reads a Frame. If only the body is at fault, the header's fields
// come with the error, so that the caller can be told.
func ReadFrame(r *bufio.Reader) (Frame, error) {
	header, err := Read(r)
	if err != nil {
		return Frame{}, err
	}
	f := Frame{Method: header.Get("ServiceMethod").Text(), Seq: header.Get("Seq").Uint(), Error: header.Get("Error").Text()}
	f.Body, err = Read(r)
	return f, err
}

// Write sends the Frame in one write. An error has a body too, an empty one.
func (f Frame) Write(w io.Writer) error {
	out := append(make([]byte, 0, 96+len(f.Body)), 0x82)
	if f.Error != "" {
		out[0], f.Body = 0x83, Value{0x80}
		out = append(append(out, "\xa5Error"...), Text(f.Error)...)
	}
	out = append(append(out, "\xa3Seq"...), Uint(f.Seq)...)
	out = append(append(out, "\xadServiceMethod"...), Text(f.Method)...)
	_, err := w.Write(append(out, f.Body...))
	return err
}
