package rpcwire

import (
	"bytes"
	"slices"
)

// canonicalDepth is far beyond the nesting of any answer. Deeper parts are taken
// as they are.
const canonicalDepth = 16

// Canonical returns bytes that are equal for equal values, which their
// encodings are not: Go writes a map's keys in any order. The result is for
// comparing, not for sending.
func (v Value) Canonical() []byte { return v.appendCanonical(make([]byte, 0, len(v)), canonicalDepth) }

func (v Value) appendCanonical(out []byte, depth int) []byte {
	h := readHead(v)
	if depth == 0 || h.children == 0 {
		return append(out, v...)
	}
	out = append(out, v[:h.size]...)
	for item := range v.Items() {
		out = item.appendCanonical(out, depth-1)
	}
	pairs := make([][2]Value, 0, 16)
	for key, value := range v.pairs {
		pairs = append(pairs, [2]Value{key, value})
	}
	slices.SortFunc(pairs, func(a, b [2]Value) int { return bytes.Compare(a[0], b[0]) })
	for _, pair := range pairs {
		out = pair[1].appendCanonical(append(out, pair[0]...), depth-1)
	}
	return out
}
