package templates

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/servicecache"
)

func use(text string) (u Use) {
	u.Add(text, "", "")
	return u
}

func TestAQueryIsTracedToItsCall(t *testing.T) {
	for call, wire := range map[string][2]string{
		`key "/app/x@dc2"`:          {"key", "app/x"},
		`keyExists "a|b"`:           {"key", "a|b"},
		`safeTree "app/"`:           {"ls", "app/"},
		`service "v1.web~_agent"`:   {"service", "v1.web"},
		`service "web|any"`:         {"service", "web"},
		`nodes "@dc2"`:              {"nodes", ""},
		`nomadService "v1.db"`:      {"nomadService", "db"},
		`nomadVarExists "app@ns"`:   {"nomadVar", "app"},
		`secret "kv/app?version=2"`: {"secret", "kv/data/app"},
		`secrets "kv/"`:             {"secrets", "kv/metadata"},
	} {
		must.Eq(t, call, use("{{ key \"other\" }}{{ "+call+" }}").Describe(Label(wire[0], wire[1])))
	}
	must.Eq(t, `key "made/up"`, use(`{{ key (env "K") }}`).Describe(Label("key", "made/up")))
}

func TestInDoubtATemplateMayAsk(t *testing.T) {
	for text, want := range map[string]bool{
		`{{ key "app" }}`:                        true,
		`{{ if false }}{{ key "app" }}{{ end }}`: true,
		`{{ keyOrDefault "app" "x" }}`:           true,
		`{{ key (env "K") }}`:                    true,
		`{{ "app" | key }}`:                      true,
		`{{ key "x/..//app" }}`:                  true,
		`{{ broken`:                              true,
		``:                                       true, // from a file
		`{{ key "app/x" }}{{ ls "app" }}`:        false,
		`plain`:                                  false,
	} {
		must.Eq(t, want, use(text).MayAsk(Label("key", "app")), must.Sprint(text))
	}
}

func texts(calls []Call) (texts []string) {
	for _, c := range calls {
		texts = append(texts, c.Func+" "+c.Arg)
	}
	return texts
}

func TestWhatEveryRenderAsksAndIsNotCachedIsLacking(t *testing.T) {
	const one, two = `{{ secret "pki/issue/a" "common_name=one" }}`, `{{ secret "pki/issue/a" "common_name=two" }}`
	cached := []servicecache.Label{Label("key", "a"), Label("secret", "kv/data/a"), Label("secret", "pki/issue/a"), Label("nodes", "")}
	for text, want := range map[string][]string{
		`{{ key "a" }}{{ keyOrDefault "a" "" }}{{ secret "kv/a" }}{{ nodes }}`: nil,
		`{{ key "b" }}{{ key "b" }}{{ ls "a" }}`:                               {"key b", "ls a"},
		`{{ if key "a" }}{{ key "b" }}{{ end }}{{ service (env "S") }}`:        nil,
		one + one: nil,
		one + two: {"secret pki/issue/a"},
		one + `{{ pkiCert "pki/issue/a" "common_name=one" }}`: {"secret pki/issue/a"},
	} {
		must.Eq(t, want, texts(use(text).Lacking(cached)), must.Sprint(text))
	}
}

func TestWritesToAPathAreToldApartByFunction(t *testing.T) {
	bySecret, byPKICert := use(`{{ secret "a" }}{{ secret "a" "k=v" }}{{ secret "b" "k=v" }}{{ pkiCert "a" "k=v" }}{{ pkiCert (env "P") "k=w" }}`).Writes("a")
	must.Eq(t, []string{"secret a"}, texts(bySecret))
	must.Eq(t, []string{"secret a", "secret "}, texts(byPKICert))
	must.Eq(t, bySecret[0].Write, byPKICert[0].Write)
	must.NotEq(t, bySecret[0].Write, byPKICert[1].Write)
}
