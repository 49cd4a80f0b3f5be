package jobcheck

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

func folderOf(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		must.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	return dir
}

func TestAFolderStandsForItsJobFiles(t *testing.T) {
	t.Parallel()
	dir := folderOf(t, map[string]string{
		"a.nomad": "", "b.nomad.hcl": "broken", "c.HCL": "\uFEFFjob \"c\" {}", "shop.hcl/d.json": `{"Job": {"TaskGroups": []}}`,
		"prod.vars.hcl": `job = "a"`, "package.json": "{}", "notes.md": `job "a" {}`, ".git/e.nomad": "", ".#a.nomad": "",
	})
	link := filepath.Join(t.TempDir(), ".link")
	must.NoError(t, os.Symlink(dir, link))
	inputs, err := Find([]string{link, link + "/./a.nomad", "web"})
	must.NoError(t, err)
	var names []string
	for _, input := range inputs {
		names = append(names, strings.TrimPrefix(input.Name, link))
	}
	must.Eq(t, []string{"/a.nomad", "/b.nomad.hcl", "/c.HCL", "/shop.hcl/d.json", "web"}, names)

	_, err = Find([]string{t.TempDir()})
	must.ErrorContains(t, err, "has no job in")
}

func TestAFoldersJobsAreNeverSentToTheAPI(t *testing.T) {
	t.Setenv("PATH", "")
	_, err := offline(t, "").Load(t.Context(), Input{Name: "testdata/web.nomad.hcl", InFolder: true})
	must.ErrorContains(t, err, "never sent")
}

func TestEachOfSeveralJobsTakesItsOwnVariables(t *testing.T) {
	t.Parallel()
	dir := folderOf(t, map[string]string{
		"a.nomad": jobOf("\n"), "b.json": `{"ID": "a", "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t"}]}]}`, "x.vars": `database = "kv/file"`,
	})
	inputs, err := Find([]string{dir, "testdata"})
	must.NoError(t, err)
	loader := offline(t, "")
	loader.NomadBin, loader.Several = programs.Path(t, programs.Nomad), true
	loader.Vars, loader.VarFiles = []string{"database=kv/flag"}, []string{filepath.Join(dir, "x.vars")}
	must.NoError(t, loader.CheckVars(inputs))
	var job *Job
	for _, input := range inputs {
		job, err = loader.Load(t.Context(), input)
		must.NoError(t, err)
	}
	must.SliceContains(t, queries(Check(job, byDefault)), `secret "kv/flag"`)

	loader.Vars = []string{"databse=hunter2"}
	must.EqError(t, loader.CheckVars(inputs), `-var: none of these jobs has a variable "databse"`)
}
