package tokens

import (
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/shoenig/test/must"
)

func recode(t *testing.T, from, into any) {
	var encoded []byte
	must.NoError(t, codec.NewEncoderBytes(&encoded, &codec.MsgpackHandle{}).Encode(from))
	must.NoError(t, codec.NewDecoderBytes(encoded, &codec.MsgpackHandle{}).Decode(into))
}

func TestEachStateIsStoredAsTheFlagsOfFormat1(t *testing.T) {
	type format1 struct {
		Value                          string
		WaitingSince                   int64
		Missed, Dead, Stranded, Untold bool
	}
	for state, flags := range map[State]format1{
		Live:     {},
		Untold:   {Untold: true},
		Waiting:  {WaitingSince: 1},
		Missed:   {WaitingSince: 1, Missed: true},
		Dead:     {WaitingSince: 1, Missed: true, Dead: true},
		Stranded: {WaitingSince: 1, Missed: true, Dead: true, Stranded: true},
	} {
		flags.Value = "token"
		var read stored
		recode(t, flags, &read)
		must.Eq(t, state, read.token().State)
		var written format1
		recode(t, read.token().stored(), &written)
		must.Eq(t, flags, written)
	}
}
