package jobcheck

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// offline returns a loader whose agent is not there.
func offline(t *testing.T, stdin string) Loader {
	t.Helper()
	return Loader{API: &api.Config{Address: "unix://" + t.TempDir() + "/none"}, Stdin: strings.NewReader(stdin)}
}

func TestJSONInEveryForm(t *testing.T) {
	t.Parallel()
	const bare = "{\"ID\": \"wéb\",\n\"TaskGroups\": [{\"Name\": \"g\", \"Tasks\": [{\"Name\": \"t\"}]}]}\n"
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+bare)))
	must.NoError(t, err)
	for _, text := range []string{bare, `{"Job": ` + bare + `}`, "\uFEFF" + strings.ReplaceAll(bare, "\n", "\r\n"), string(wide)} {
		loader := offline(t, text)
		loader.API.Namespace = "edge"
		job, err := loader.Load(t.Context(), Input{Name: "-"})
		must.NoError(t, err)
		report := Check(job, byDefault)
		must.Eq(t, "wéb", report.JobID)
		must.Eq(t, "edge", report.Namespace)
		must.Eq(t, "risk no-lost-after, risk restart-runs-out", summary(report))
	}
}

func TestBadJSONNamesTheCause(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		" \n":                               "is empty",
		"{\n\"ID\": \"a\",\n}":              "line 3: not valid JSON",
		`{"name": "package"}`:               "not a job",
		`{"ID": 1}`:                         "ID cannot be a JSON number",
		`{"ID": "a", "TaskGroups": [null]}`: "null entry",
		`{"ID": "a", "TaskGroups": [{"Name": "g"}]}`:            `group "g" has no tasks`,
		`{"TaskGroups": [{"Disconnect": {"LostAfter": "1h"}}]}`: "LostAfter must be a whole number of nanoseconds",
	} {
		_, err := offline(t, text).Load(t.Context(), Input{Name: "-"})
		must.ErrorContains(t, err, want)
	}
}

func TestHCLThroughTheProgram(t *testing.T) {
	t.Parallel()
	varFile := filepath.Join(t.TempDir(), "a.vars")
	must.NoError(t, os.WriteFile(varFile, []byte(`database = "kv/file"`), 0o600))
	for want, edit := range map[string]func(*Loader){
		`secret "kv/db"`:   func(*Loader) {},
		`secret "kv/file"`: func(l *Loader) { l.VarFiles = []string{varFile} },
		`secret "kv/flag"`: func(l *Loader) { l.VarFiles, l.Vars = []string{varFile}, []string{"database=kv/flag"} },
	} {
		loader := offline(t, "")
		loader.NomadBin = programs.Path(t, programs.Nomad)
		edit(&loader)
		job, err := loader.Load(t.Context(), Input{Name: "testdata/web.nomad.hcl"})
		must.NoError(t, err)
		must.SliceContains(t, queries(Check(job, byDefault)), want)
	}
}

func TestHCLErrorsNameTheFileAndLine(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "bad.nomad")
	must.NoError(t, os.WriteFile(path, []byte("job \"a\" {\n  typo = 1\n}\n"), 0o600))
	loader := offline(t, "")
	loader.NomadBin = programs.Path(t, programs.Nomad)
	_, err := loader.Load(t.Context(), Input{Name: path})
	must.ErrorContains(t, err, path+":2,")

	loader.NomadBin = path + ".missing"
	_, err = loader.Load(t.Context(), Input{Name: path})
	must.ErrorContains(t, err, "-nomad-bin")
}

func TestVariablesForTheAPI(t *testing.T) {
	t.Setenv("NOMAD_VAR_a", "env")
	t.Setenv("NOMAD_VAR_b", "env")
	t.Setenv("NOMAD_VAR_undeclared", "private")
	loader := Loader{Vars: []string{`b="${x}"`, "c=[1, 2]"}}
	text, err := loader.variables([]byte("variable \"a\" {}\nvariable \"b\" {}\n"))
	must.NoError(t, err)
	must.Eq(t, "a = \"env\"\nb = \"\\\"$${x}\\\"\"\nc = [1, 2]\n", text)
}
