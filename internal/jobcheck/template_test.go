package jobcheck

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func queries(report *Report) []string {
	var list []string
	for _, query := range report.Tasks[0].Queries {
		list = append(list, query.Query)
	}
	return list
}

func TestComputedQueriesAreResolved(t *testing.T) {
	t.Parallel()
	report := check(t, func(f *fixture) {
		f.job.Namespace = new("edge")
		f.task.Meta = map[string]string{"site": "oslo"}
		f.vault(`{{ nomadVar "fixed" }}{{ env "NOMAD_META_site" | nomadVar }}{{ nomadService 1 (env "NOMAD_ALLOC_ID") "db" }}` +
			`{{ $p := "pki/issue/a" }}{{ secret $p "password=hunter2" }}`)
	})
	must.Eq(t, []string{
		`nomadVar "fixed"`, `nomadVar (env "NOMAD_META_site")`, `nomadService 1 (env "NOMAD_ALLOC_ID") "db"`, `secret $p ...`,
		`nomad.var.block(oslo@edge.global)`, `vault.write(pki/issue/a)`,
	}, queries(report))
}

func TestInvalidTemplates(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"\n{{ if true }}":                                       "line 2: unexpected EOF",
		`{{ nomadVars "a" }}`:                                   `line 1: function "nomadVars" not defined`,
		`{{ "x" | parseInt }}`:                                  `line 1: error calling parseInt`,
		`{{ if false }}{{ nomadService "a b" }}{{ end }}`:       `nomadService "a b": error calling nomadService`,
		`{{ secret "pki/issue/a" "hunter2" }}`:                  "not key=value",
		`{{ secret "pki/issue/a" (printf "%s" "hunter2>: ") }}`: "not key=value",
	} {
		report := check(t, func(f *fixture) { f.vault(text) })
		must.Eq(t, "risk template-invalid", summary(report), must.Sprint(text))
		must.StrContains(t, report.Findings[0].Message, want)
		must.StrNotContains(t, fmt.Sprint(report), "hunter2")
	}
}

func TestValuesOnlyTheNodeHasAreNotErrors(t *testing.T) {
	t.Parallel()
	for _, text := range []string{
		`{{ env "NOMAD_PORT_http" | parseInt }}`,
		`{{ file "local/a.json" | parseJSON }}`,
		`{{ mustEnv "NOMAD_DC" }}{{ sockaddr "GetPrivateIP" }}`,
		`{{ with secret "a" }}{{ .Data.data.b | parseInt }}{{ end }}{{ (secret "a").Data.b }}`,
	} {
		must.Eq(t, "", summary(check(t, func(f *fixture) { f.vault(text) })), must.Sprint(text))
	}
}

func TestTemplatesCannotTouchThisMachine(t *testing.T) {
	t.Setenv("JOBCHECK_PRIVATE", "hunter2")
	dir := t.TempDir()
	report := check(t, func(f *fixture) {
		f.template(fmt.Sprintf(`{{ "x" | writeToFile %q "" "" "0644" }}{{ plugin "touch" %q }}`,
			filepath.Join(dir, "written"), filepath.Join(dir, "run")))
		f.template(`{{ env "JOBCHECK_PRIVATE" | nomadVar }}{{ mustEnv "JOBCHECK_PRIVATE" | nomadVar }}` +
			`{{ envOrDefault "JOBCHECK_PRIVATE" "a" | nomadVar }}`)
	})
	must.Eq(t, "", summary(report))
	must.StrNotContains(t, fmt.Sprint(report), "hunter2")
	files, err := os.ReadDir(dir)
	must.NoError(t, err)
	must.SliceEmpty(t, files)
}

func TestWhatCannotBeEvaluatedHidesNoQuery(t *testing.T) {
	t.Parallel()
	const index, computed = `env "NOMAD_ALLOC_INDEX"`, `env "NOMAD_TASK_NAME" | nomadVar`
	for _, text := range []string{
		`{{ INDEX | parseInt }}{{ COMPUTED }}`,
		"{{ COMPUTED }}\n\né {{- INDEX | parseInt -}}\n{{ INDEX | parseBool }}",
		`{{ $i := INDEX | parseInt }}{{ add $i 1 }}{{ $i.a.b }}{{ COMPUTED }}`,
		`{{ if eq (INDEX | parseInt) 0 }}{{ COMPUTED }}{{ end }}`,
		`{{ range $i := loop (INDEX | parseInt) }}{{ $i }}{{ else }}none{{ end }}{{ COMPUTED }}`,
		`{{ range $k, $v := file "local/a" | parseJSON }}{{ $k }}{{ end }}{{ COMPUTED }}`,
		`{{ with file "local/a" | parseJSON }}{{ .a.b }}{{ COMPUTED }}{{ end }}`,
		`{{ printf "%v %d" (COMPUTED) (INDEX | parseInt) }}`,
		`{{ add (COMPUTED | printf "%v" | len) (INDEX) }}`,
		`{{ (file "local/a" | parseJSON).port }}{{ indent (INDEX) "a" }}{{ COMPUTED }}`,
		`{{ define "a" }}{{ INDEX | parseInt }}{{ COMPUTED }}{{ end }}{{ template "a" }}`,
		`{{ define "a" }}{{ INDEX | parseInt }}{{ COMPUTED }}{{ end }}{{ executeTemplate "a" }}`,
		`{{ INDEX | parseInt | printf "shard/%d" | nomadVar }}{{ COMPUTED }}`,
		`{{ not an action [[ INDEX | parseInt ]][[ COMPUTED ]]`,
	} {
		report := check(t, func(f *fixture) {
			f.template(strings.NewReplacer("INDEX", index, "COMPUTED", computed).Replace(text))
			if strings.Contains(text, "[[") {
				f.task.Templates[0].LeftDelim, f.task.Templates[0].RightDelim = new("[["), new("]]")
			}
		})
		must.Eq(t, "", summary(report), must.Sprint(text))
		resolved := slices.DeleteFunc(report.Tasks[0].Queries, func(q Query) bool { return !q.Resolved })
		must.Len(t, 1, resolved, must.Sprint(text))
		must.Eq(t, "nomad.var.block(app@default.global)", resolved[0].Query)
	}
}

func TestAnErrorHidesNoQuery(t *testing.T) {
	t.Parallel()
	report := check(t, func(f *fixture) {
		f.vault(`{{ "x" | parseInt }}{{ $p := "db/creds/a" }}{{ secret $p }}{{ nomadVar "a" }}`)
	})
	must.Eq(t, "risk template-invalid, risk leased-secret", summary(report))
	must.Eq(t, []string{`secret $p`, `nomadVar "a"`, `vault.read(db/creds/a)`}, queries(report))
}
