package nomadconfig

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

// errorWithPlace is one line with no control characters.
var errorWithPlace = regexp.MustCompile(`^f:\d+: \PC+$`)

func FuzzRewrite(f *testing.F) {
	for _, path := range append(corpus(f, "accepted"), corpus(f, "refused")...) {
		if src, err := os.ReadFile(path); err == nil {
			f.Add(string(src))
			f.Add(strings.ReplaceAll(string(src), "\n", "\r\n"))
		}
	}
	f.Add(`{"client":{"servers":["a"],"server_join":{"retry_join":["b",1]}}}`)
	f.Add("client{servers=[\"a\"]\r\nserver_join{retry_join=[\"b\"]}}")
	f.Fuzz(func(t *testing.T, src string) {
		before, err := decodeFile("f", []byte(src))
		if err != nil {
			must.RegexMatch(t, errorWithPlace, err.Error())
			return
		}
		out, err := before.withoutJoins()
		must.NoError(t, err)

		must.Len(t, len(src), out)
		for i := range out {
			must.True(t, out[i] == src[i] || out[i] == ' ' && src[i] != '\n')
		}
		after, err := decodeFile("f", out)
		must.NoError(t, err)
		before.layer.servers, before.layer.retryJoin = nil, nil
		must.True(t, reflect.DeepEqual(before.layer, after.layer))
	})
}

func FuzzQuote(f *testing.F) {
	for _, seed := range []string{"plain", `"} server { enabled = true } #`, "${", `${"a"}\`, "$${x}", "a\r\nb\x00\xff\ue123", "<<EOT"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		var w hclWriter
		w.text("region", s)
		got, err := decodeFile("f", []byte(w.String()))
		must.NoError(t, err)
		must.Eq(t, s, got.layer.region.value)
	})
}

func TestRewriteTouchesOnlyTheLists(t *testing.T) {
	t.Parallel()
	for src, want := range map[string]string{
		"# é\r\nclient {\r\n servers = [\"a\", # ]\r\n \"b\"] # c\r\n}": "# é\r\nclient {\r\n servers = [        \r\n    ] # c\r\n}",

		`{"client": {"servers": ["]"], "meta": {"servers": "a"}}}`: `{"client": {"servers": [   ], "meta": {"servers": "a"}}}`,
		`server { server_join { retry_join = ["a"] } }`:            `server { server_join { retry_join = ["a"] } }`,
	} {
		f, err := decodeFile("f", []byte(src))
		must.NoError(t, err)
		got, err := f.withoutJoins()
		must.NoError(t, err)
		must.Eq(t, want, string(got))
	}
}
