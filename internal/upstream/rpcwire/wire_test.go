package rpcwire

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/shoenig/test/must"
)

// nomadStyle encodes as Nomad does.
var nomadStyle = func() *codec.MsgpackHandle {
	h := &codec.MsgpackHandle{}
	h.RawToString, h.TimeNotBuiltin = true, true
	return h
}()

type body struct {
	Name  string
	Index uint64
	Wait  time.Duration
	Stale bool
	When  time.Time
	Items []map[string]string
}

func encode(t testing.TB, v any) (out Value) {
	must.NoError(t, codec.NewEncoderBytes((*[]byte)(&out), nomadStyle).Encode(v))
	return out
}

func sample() body {
	return body{strings.Repeat("n", 70_000), 1 << 40, 5 * time.Minute, true, time.Unix(1e9, 7).UTC(), []map[string]string{{"a": "b"}, nil}}
}

func TestReadingAndPatchingAgreeWithTheCodec(t *testing.T) {
	want := sample()
	v := encode(t, want)
	must.Eq(t, want.Name, v.Get("Name").Text())
	must.Eq(t, want.Index, v.Get("Index").Uint())
	must.Eq(t, uint64(want.Wait), v.Get("Wait").Uint())
	must.True(t, v.Get("Stale").Bool() && v.Get("None", "Deeper").Absent())
	must.Eq(t, want.When, v.Get("When").Time())
	must.Eq(t, "b", slices.Collect(v.Get("Items").Items())[0].Get("a").Text())

	want.Index, want.Stale, want.When, want.Items = 300, false, time.Unix(5, 0).UTC(), []map[string]string{{"c": want.Name}}
	v = v.With("Index", Uint(300)).Without("Stale").With("When", Time(want.When)).With("Items", Array(Map{"c": Text(want.Name)}.Value()))
	var got body
	must.NoError(t, codec.NewDecoderBytes(v, nomadStyle).Decode(&got))
	must.Eq(t, want, got)
}

func TestFramesAreNomads(t *testing.T) {
	var wire bytes.Buffer
	must.NoError(t, Frame{Method: "Status.Ping", Seq: 1, Body: Value{0x80}}.Write(&wire))
	must.Eq(t, "82a353657101ad536572766963654d6574686f64ab5374617475732e50696e6780", hex.EncodeToString(wire.Bytes()))

	wire.Reset()
	sent := []Frame{{Method: "A.B", Seq: 1 << 20, Body: encode(t, sample())}, {Method: "A.B", Error: "no", Body: Value{0x80}}}
	for _, f := range sent {
		must.NoError(t, f.Write(&wire))
	}
	r := bufio.NewReaderSize(iotest.HalfReader(&wire), 16)
	for _, want := range sent {
		got, err := ReadFrame(r)
		must.NoError(t, err)
		must.Eq(t, want, got)
	}
}

func TestTheOrderOfKeysDoesNotMakeAnAnswerNew(t *testing.T) {
	one, two := Value("\x91\x82\xa1a\x01\xa1b\x02"), Value("\x91\x82\xa1b\x02\xa1a\x01")
	must.Eq(t, one.Canonical(), two.Canonical())
	must.NotEq(t, one.Canonical(), Value("\x91\x82\xa1b\x01\xa1a\x02").Canonical())
}

func TestLimits(t *testing.T) {
	read := func(data string) (Value, error) { return Read(bufio.NewReader(strings.NewReader(data))) }
	for _, huge := range []string{"\xdb\xff\xff\xff\xff", "\xdd\xff\xff\xff\xff"} {
		_, err := read(huge)
		must.ErrorIs(t, err, ErrTooLarge)
	}
	deep := strings.Repeat("\x91", 200_000) + "\x01"
	v, err := read(deep)
	must.NoError(t, err)
	must.Eq(t, len(deep), len(v.Canonical()))
}

// FuzzScanAndPatch checks that the two scanners agree on where a value ends,
// and that a patched value is whole and has kept its other fields.
func FuzzScanAndPatch(f *testing.F) {
	f.Add([]byte(encode(f, body{Name: "n", Items: []map[string]string{{"a": "b"}}})), "Name")
	f.Add([]byte("\xde\x00\x02\x01\xc7\x01\x05x\xa0\xd8\x010123456789abcdef"), "")
	f.Add([]byte("\xdf\xff\xff\xff\xff\xc1"), "x")
	f.Fuzz(func(t *testing.T, data []byte, name string) {
		whole, _ := cut(data)
		streamed, err := Read(bufio.NewReaderSize(iotest.OneByteReader(bytes.NewReader(data)), 16))
		must.Eq(t, whole == nil, err != nil)
		must.True(t, bytes.Equal(whole, streamed))

		// Even what is not whole must be safe to look at.
		raw := Value(data)
		_, _, _, _ = raw.Get(name).Uint(), raw.Text(), raw.Time(), raw.Canonical()
		patched := raw.With(name, Uint(7))
		again, rest := cut(patched)
		must.True(t, again != nil && len(rest) == 0)
		must.Eq(t, 7, patched.Get(name).Uint())
		for key := range raw.Fields() {
			must.True(t, key == name || bytes.Equal(raw.Get(key), patched.Get(key)))
		}
	})
}

func TestTrimmingLeavesOutOnlyWhatIsEmpty(t *testing.T) {
	kept := Map{"Index": Uint(7), "Path": Text("app"), "Stale": Bool(true), "IDs": Texts([]string{""})}
	whole := kept.Value().With("Zero", Uint(0)).With("Blank", Text("")).With("No", Bool(false)).With("Nil", Nil).With("None", Array())
	must.Eq(t, kept.Value().Canonical(), whole.Trimmed().Canonical())
}
