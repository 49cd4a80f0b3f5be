package plaintext

import (
	"encoding/json"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/shoenig/test/must"
	"pgregory.net/rapid"
)

func TestHiddenCharactersAreSpelledOut(t *testing.T) {
	for in, want := range map[string]string{
		`nomadVar "app\db"`: `nomadVar "app\db"`,
		"größe 日本 \ufffd":   "größe 日本 \ufffd",
		"\x1b[2J":           `\x1b[2J`,
		"a\tb\r\nc\x7f":     `a\tb\r\nc\x7f`,
		"\u009b31m":         `\u009b31m`,
		"\u202eevil\u2066":  `\u202eevil\u2066`,
		"\x9b\xff":          `\x9b\xff`,
	} {
		must.Eq(t, want, Clean(in))
	}
}

func TestAnyBytesComeOutVisible(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		got := Clean(string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")) + rapid.String().Draw(t, "text"))
		must.True(t, visible(got))
		must.Eq(t, got, Clean(got))
	})
}

func TestJSONKeepsItsValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := rapid.String().Draw(t, "text") + "\x7f\u009b\u202e\U000e0001"
		encoded, err := json.Marshal(in)
		must.NoError(t, err)
		cleaned := CleanJSON(encoded)
		must.True(t, visible(string(cleaned)))

		var out string
		must.NoError(t, json.Unmarshal(cleaned, &out))
		must.Eq(t, in, out)
	})
}

func TestDecodeGoesByTheByteOrderMarkAlone(t *testing.T) {
	for in, want := range map[string]string{
		"":                 "",
		"\xff":             "\xff",
		"caf\xe9":          "caf\xe9",
		"\ufeffé":          "é",
		"\xff\xfe\xe9\x00": "é",
		"\xfe\xff\x00\xe9": "é",
	} {
		must.Eq(t, want, string(Decode([]byte(in))))
	}
}

func TestDurationDropsZeroUnitsAtItsEnd(t *testing.T) {
	for _, want := range []string{"0s", "100ms", "30s", "10m", "1m30s", "1m0.5s", "72h", "1h10m", "1h0m5s"} {
		d, err := time.ParseDuration(want)
		must.NoError(t, err)
		must.Eq(t, want, Duration(d))
	}
}

func visible(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}
