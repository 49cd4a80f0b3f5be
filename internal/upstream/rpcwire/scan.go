// Package rpcwire reads, inspects and patches the msgpack of Nomad's RPC
// without decoding it.
//
// Bodies stay raw because they must arrive as they left: they hold fields from
// versions of Nomad that we have never seen, and times that are not valid text.
// Scanning does not recurse, so no depth of nesting can exhaust the stack.
package rpcwire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"slices"
)

// MaxMessage bounds one header or body.
const MaxMessage = 128 << 20

// ErrTooLarge is returned for a message above MaxMessage.
var ErrTooLarge = fmt.Errorf("RPC message is larger than %d MiB", MaxMessage>>20)

var errMalformed = errors.New("RPC message is not msgpack")

type kind uint8

const (
	invalid kind = iota
	other
	text
	array
	object
)

// format describes the values that begin with one byte.
type format struct {
	kind  kind
	width int    // bytes that follow with the count
	count uint64 // added to it: payload bytes, items or pairs
}

var formats = func() (f [256]format) {
	for b := range f {
		switch {
		case b < 0x80 || b >= 0xe0:
			f[b] = format{kind: other}
		case b < 0x90:
			f[b] = format{kind: object, count: uint64(b & 0x0f)}
		case b < 0xa0:
			f[b] = format{kind: array, count: uint64(b & 0x0f)}
		case b < 0xc0:
			f[b] = format{kind: text, count: uint64(b & 0x1f)}
		}
	}
	f[0xc0], f[0xc2], f[0xc3] = format{kind: other}, format{kind: other}, format{kind: other}
	f[0xca], f[0xcb] = format{kind: other, count: 4}, format{kind: other, count: 8}
	for i := range 3 {
		f[0xc4+i] = format{kind: text, width: 1 << i}            // bin
		f[0xc7+i] = format{kind: other, width: 1 << i, count: 1} // ext, and its type
		f[0xd9+i] = format{kind: text, width: 1 << i}
	}
	for i := range 4 {
		f[0xcc+i] = format{kind: other, count: 1 << i} // unsigned
		f[0xd0+i] = format{kind: other, count: 1 << i} // signed
	}
	for i := range 5 {
		f[0xd4+i] = format{kind: other, count: 1 + 1<<i} // fixed ext
	}
	for i := range 2 {
		f[0xdc+i] = format{kind: array, width: 2 << i}
		f[0xde+i] = format{kind: object, width: 2 << i}
	}
	return f
}()

// head is the start of a value.
type head struct {
	kind     kind
	size     int
	payload  uint64 // bytes that follow
	children uint64 // values that follow
}

func readHead(b []byte) head {
	if len(b) == 0 || len(b) <= formats[b[0]].width {
		return head{}
	}
	f := formats[b[0]]
	h, count := head{kind: f.kind, size: 1 + f.width}, f.count+bigEndian(b[1:1+f.width])
	switch f.kind {
	case array:
		h.children = count
	case object:
		h.children = 2 * count
	default:
		h.payload = count
	}
	return h
}

func bigEndian(b []byte) (n uint64) {
	for _, c := range b {
		n = n<<8 | uint64(c)
	}
	return n
}

// cut splits the first value off b. It returns nil if there is no whole one.
func cut(b []byte) (first Value, rest []byte) {
	at := 0
	for pending := uint64(1); pending > 0; pending-- {
		h := readHead(b[at:])
		at += h.size
		if h.kind == invalid || h.payload > uint64(len(b)-at) {
			return nil, nil
		}
		at += int(h.payload)
		pending += h.children
	}
	return b[:at:at], b[at:]
}

// Read reads one whole value. Memory grows with what arrives, not with what a
// length claims.
func Read(r *bufio.Reader) (Value, error) {
	if _, err := r.Peek(1); err != nil {
		return nil, err
	}
	buffered, _ := r.Peek(r.Buffered())
	if v, _ := cut(buffered); v != nil {
		v = slices.Clone(v)
		_, err := r.Discard(len(v))
		return v, err
	}

	v := make(Value, 0, 2*len(buffered))
	for pending := uint64(1); pending > 0; pending-- {
		b, err := r.Peek(1)
		if err == nil {
			b, err = r.Peek(1 + formats[b[0]].width)
		}
		if err != nil {
			return nil, err
		}
		h := readHead(b)
		if h.kind == invalid {
			return nil, errMalformed
		}
		pending += h.children
		left := uint64(h.size) + h.payload
		if uint64(len(v))+left+pending > MaxMessage {
			return nil, ErrTooLarge
		}
		for left > 0 {
			n := int(min(left, 64<<10))
			v = slices.Grow(v, n)[:len(v)+n]
			if _, err := io.ReadFull(r, v[len(v)-n:]); err != nil {
				return nil, err
			}
			left -= uint64(n)
		}
	}
	return v, nil
}
