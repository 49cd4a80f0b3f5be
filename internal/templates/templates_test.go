package templates

import (
	"testing"

	"github.com/shoenig/test/must"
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
