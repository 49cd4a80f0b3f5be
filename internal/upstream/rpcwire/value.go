package rpcwire

import (
	"encoding/binary"
	"iter"
	"time"
)

// Value is one encoded value. Reading it as what it is not gives a zero value,
// which is also how Nomad reads a field that is absent.
type Value []byte

// Nil is msgpack's nil.
var Nil = Value{0xc0}

// Absent reports whether v is missing or nil.
func (v Value) Absent() bool { return len(v) == 0 || v[0] == 0xc0 }

// Empty reports whether v is absent, false, zero, or of no length.
func (v Value) Empty() bool {
	h := readHead(v)
	return v.Absent() || v[0] == 0 || v[0] == 0xc2 || h.kind != other && h.payload+h.children == 0
}

// Bool reads a boolean.
func (v Value) Bool() bool { return len(v) == 1 && v[0] == 0xc3 }

// Uint reads an integer that is not negative.
func (v Value) Uint() uint64 {
	switch {
	case len(v) == 1 && v[0] < 0x80:
		return uint64(v[0])
	case len(v) > 1 && (v[0] >= 0xcc && v[0] <= 0xcf || v[0] >= 0xd0 && v[0] <= 0xd3 && v[1] < 0x80):
		return bigEndian(v[1:])
	}
	return 0
}

// Text reads a string.
func (v Value) Text() string { return string(v.bytes()) }

func (v Value) bytes() []byte {
	if h := readHead(v); h.kind == text {
		return v[h.size:]
	}
	return nil
}

// Time reads a time, which Nomad sends as a string of MarshalBinary's bytes.
func (v Value) Time() (t time.Time) {
	_ = t.UnmarshalBinary(v.bytes())
	return t
}

// Texts reads an array of strings.
func (v Value) Texts() (texts []string) {
	for item := range v.Items() {
		texts = append(texts, item.Text())
	}
	return texts
}

// Len is the number of items of an array.
func (v Value) Len() int {
	if h := readHead(v); h.kind == array {
		return int(h.children)
	}
	return 0
}

// Items yields the items of an array.
func (v Value) Items() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		h := readHead(v)
		if h.kind != array {
			return
		}
		for item, rest := cut(v[h.size:]); item != nil && yield(item); {
			item, rest = cut(rest)
		}
	}
}

// pairs yields the keys and values of a map.
func (v Value) pairs(yield func(key, value Value) bool) {
	h := readHead(v)
	if h.kind != object {
		return
	}
	for rest := []byte(v[h.size:]); ; {
		var key, value Value
		key, rest = cut(rest)
		if value, rest = cut(rest); value == nil || !yield(key, value) {
			return
		}
	}
}

// Fields yields the keys and values of a map.
func (v Value) Fields() iter.Seq2[string, Value] {
	return func(yield func(string, Value) bool) {
		v.pairs(func(key, value Value) bool { return yield(key.Text(), value) })
	}
}

// Get returns a field of a map, or a field of a field.
func (v Value) Get(path ...string) Value {
	for _, name := range path {
		var found Value
		for key, value := range v.pairs {
			if string(key.bytes()) == name {
				found = value
				break
			}
		}
		v = found
	}
	return v
}

// With returns a copy of a map in which one field is set.
func (v Value) With(name string, value Value) Value {
	return append(append(v.without(1, name), Text(name)...), value...)
}

// Without returns a copy of a map that lacks some fields.
func (v Value) Without(names ...string) Value { return v.without(0, names...) }

// Trimmed returns a map without its empty fields, which a server decodes the same.
func (v Value) Trimmed() Value {
	var empty []string
	for name, value := range v.Fields() {
		if value.Empty() {
			empty = append(empty, name)
		}
	}
	return v.Without(empty...)
}

func (v Value) without(added uint32, names ...string) Value {
	out := append(make(Value, 0, len(v)+64), 0xdf, 0, 0, 0, 0)
next:
	for key, value := range v.pairs {
		for _, name := range names {
			if string(key.bytes()) == name {
				continue next
			}
		}
		out = append(append(out, key...), value...)
		added++
	}
	binary.BigEndian.PutUint32(out[1:], added)
	return out
}

// Text encodes a string, in the old style that every version of Nomad reads.
func Text(s string) Value {
	if len(s) < 32 {
		return append(Value{0xa0 | byte(len(s))}, s...)
	}
	return append(binary.BigEndian.AppendUint32(Value{0xdb}, uint32(len(s))), s...)
}

// Uint encodes an integer.
func Uint(n uint64) Value {
	if n < 0x80 {
		return Value{byte(n)}
	}
	return binary.BigEndian.AppendUint64(Value{0xcf}, n)
}

// Bool encodes a boolean.
func Bool(b bool) Value {
	if b {
		return Value{0xc3}
	}
	return Value{0xc2}
}

// Time encodes a time.
func Time(t time.Time) Value {
	b, _ := t.UTC().MarshalBinary() // fails only for odd time zones
	return Text(string(b))
}

// Array encodes a list.
func Array(items ...Value) Value {
	out := binary.BigEndian.AppendUint32(Value{0xdd}, uint32(len(items)))
	for _, item := range items {
		out = append(out, item...)
	}
	return out
}

// Map is the fields of a value to be encoded.
type Map map[string]Value

// Value encodes the map. A field with no value is nil.
func (m Map) Value() Value {
	out := binary.BigEndian.AppendUint32(Value{0xdf}, uint32(len(m)))
	for name, value := range m {
		if len(value) == 0 {
			value = Nil
		}
		out = append(append(out, Text(name)...), value...)
	}
	return out
}

// Texts encodes an array of strings.
func Texts(texts []string) Value {
	items := make([]Value, len(texts))
	for i, text := range texts {
		items[i] = Text(text)
	}
	return Array(items...)
}
