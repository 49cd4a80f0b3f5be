package templates

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func written(t *testing.T, text string) []string {
	t.Helper()
	calls, err := Scan(text, "", "")
	must.NoError(t, err)
	var out []string
	for _, call := range calls {
		out = append(out, call.String())
	}
	return out
}

func TestScanFindsEveryQuery(t *testing.T) {
	t.Parallel()
	for text, want := range map[string][]string{
		``: nil,
		`key "a" {{/* key "b" */}}{{ env "key" }}{{ .key }}{{ $node := 1 }}{{ future 1 }}`: nil,

		`{{ if keyExists "a" }}{{ key "b" }}{{ else if key "c" }}{{ else }}{{ key "d" }}{{ end }}`: {`keyExists "a"`, `key "b"`, `key "c"`, `key "d"`},
		`{{ range services }}{{ service .Name }}{{ break }}{{ else }}{{ nodes }}{{ end }}`:         {`services`, `service .Name`, `nodes`},
		`{{ define "z" }}{{ key "1" }}{{ end }}{{ key "2" }}{{ block "a" ls "3" }}{{ key "4" }}{{ end }}{{ template "z" }}`: {
			`key "1"`, `key "2"`, `ls "3"`, `key "4"`,
		},
		`{{ (secret "kv/a").Data.x }}{{ len nodes }}{{ node.Node }}`: {`secret "kv/a"`, `nodes`, `node`},
		`{{ key (key "a") }}`:                                {`key (key "a")`, `key "a"`},
		`{{ printf "a/%s" . | toLower | nomadVar }}`:         {`nomadVar (printf "a/%s" . | toLower)`},
		`{{ nomadService 1 (env "NOMAD_ALLOC_ID") "db" }}`:   {`nomadService 1 (env "NOMAD_ALLOC_ID") "db"`},
		"{{ key `a` }}{{ \"a\" | key }}{{ key (\"a\") }}":    {`key "a"`},
		"{{ key `a\x1b[2J\nb` }}":                            {`key "a\x1b[2J\nb"`},
		`{{ with $v := nomadVar "app" }}{{ $v.x }}{{ end }}`: {`nomadVar "app"`},
	} {
		must.Eq(t, want, written(t, text), must.Sprint(text))
	}
}

func TestScanTellsLiteralsFromComputedArguments(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]Found{
		`{{ "app" | nomadVar }}`:        {Kind: structs.KindNomad, Args: []string{"app"}},
		`{{ "any" | service "web" }}`:   {Kind: structs.KindConsul, Args: []string{"web", "any"}},
		`{{ datacenters true }}`:        {Kind: structs.KindConsul},
		`{{ secret "a" .Body "b=c" }}`:  {Kind: structs.KindVault, Args: []string{"a"}, Computed: true},
		`{{ "a" | toUpper | secrets }}`: {Kind: structs.KindVault, Computed: true},
	} {
		calls, err := Scan(text, "", "")
		must.NoError(t, err)
		must.Len(t, 1, calls)
		must.Eq(t, want.Kind, calls[0].Kind, must.Sprint(text))
		must.Eq(t, want.Args, calls[0].Args, must.Sprint(text))
		must.Eq(t, want.Computed, calls[0].Computed, must.Sprint(text))
	}
}

func TestStringHidesValues(t *testing.T) {
	t.Parallel()
	for text, want := range map[string][]string{
		`{{ secret "transit/encrypt/k" "plaintext=hunter2" }}`: {`secret "transit/encrypt/k" ...`},
		`{{ "password=hunter2" | pkiCert "pki/issue/a" }}`:     {`pkiCert "pki/issue/a" ...`},
		`{{ keyOrDefault "password" "hunter2" }}`:              {`keyOrDefault "password" ...`},
		`{{ key (secret "a" "b=hunter2").Data.c }}`:            {`key (...)`, `secret "a" ...`},
		`{{ "b=hunter2" | secret "a" | key }}`:                 {`secret "a" ...`, `key (...)`},
	} {
		must.Eq(t, want, written(t, text))
	}

	write := Found{Func: "secret", Args: []string{"a", "b=hunter2"}}
	must.Eq(t, `secret "a" ...`, write.String())
	must.True(t, write.Write())
	must.False(t, Found{Func: "secret", Args: []string{"a"}}.Write())
}

func TestScanHonoursDelimiters(t *testing.T) {
	t.Parallel()
	calls, err := Scan(`{{ key "no" }} [[ key "yes" ]]`, "[[", "]]")
	must.NoError(t, err)
	must.Len(t, 1, calls)
	must.Eq(t, `key "yes"`, calls[0].String())
}

func TestScanReportsSyntaxErrors(t *testing.T) {
	t.Parallel()
	_, err := Scan("\n{{ if key \"a\" }}", "", "")
	must.ErrorContains(t, err, ":2: unexpected EOF")
}
