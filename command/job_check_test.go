package command

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/jobcheck"
	"github.com/nomad-holdover/holdover/internal/test/programs"
)

const (
	jobAtRisk    = `{"ID": "web", "TaskGroups": [{"Name": "g", "Tasks": [{"Name": "t"}]}]}`
	jobWithANote = `{"ID": "web", "TaskGroups": [{"Name": "g", "Disconnect": {"LostAfter": 259200000000000},
		"RestartPolicy": {"Mode": "delay"}, "Tasks": [{"Name": "t"}]}]}`
)

func runJobCheck(t *testing.T, stdin string, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	c := &jobCheckCommand{meta{stdin: strings.NewReader(stdin), stdout: &out, stderr: &errs}}
	code = c.Run(append([]string{"-namespace=default", "-address=unix://" + t.TempDir() + "/none"}, args...))
	return code, out.String(), errs.String()
}

func TestJobCheckExitCodes(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		job, args string
		code      int
		want      string
	}{
		{jobAtRisk, "-", 2, "= 2 risks"},
		{jobAtRisk, "- -ignore=no-lost-after", 2, "= 1 risk\n"},
		{jobAtRisk, "-ignore=no-lost-after,restart-runs-out -no-color -", 0, "nothing at risk"},
		{jobAtRisk, "-ignore=no-lost-after -stale-reschedule -", 0, "Note restart-runs-out"},
		{jobAtRisk, "-fix -", 2, "-fix writes only to HCL files"},
		{jobAtRisk, "-t={{.JobID}} -", 2, "web\n"},
		{jobWithANote, "-", 0, `Note replaced in group "g"`},
		{jobWithANote, "-outage=73h -", 2, `Risk short-lost-after in group "g"`},
		{jobWithANote, "-outage=90m -", 0, "= 1h30m\n"},
		{jobWithANote, "-outage=0 -", 1, "from 1s to 87600h"},
		{jobWithANote, "-outage=999999h -", 1, "from 1s to 87600h"},
		{jobWithANote, "-outage=3d -", 0, "= 72h\n"},
		{jobWithANote, "-outage=2w -", 1, "write a length such as"},
		{jobAtRisk, "-ignore=typo -", 1, `"typo" is not one of no-lost-after`},
		{"", "", 1, "give a job file, a folder or a job ID"},
		{"", "missing.nomad", 1, "no such file"},
		{"", "web", 1, "\n  Set -address or NOMAD_ADDR"},
	} {
		code, stdout, stderr := runJobCheck(t, tc.job, strings.Fields(tc.args)...)
		must.StrContains(t, stdout+stderr, tc.want)
		must.Eq(t, tc.code, code, must.Sprint(tc.args))
		must.Eq(t, tc.code == 1, stdout == "")
	}
}

func TestJobCheckPrintsJSON(t *testing.T) {
	t.Parallel()
	_, stdout, _ := runJobCheck(t, jobAtRisk, "-json", "-")
	var report jobcheck.Report
	must.NoError(t, json.Unmarshal([]byte(stdout), &report))
	must.Eq(t, jobcheck.NoLostAfter, report.Findings[0].Code)
	must.StrContains(t, stdout, `"Queries": []`)
}

func TestJobCheckKeepsEscapesOffTheTerminal(t *testing.T) {
	t.Parallel()
	job := strings.ReplaceAll(`{"ID": "@", "Meta": {"holdover_@": "@"}, "TaskGroups": [{"Name": "@", "Tasks": [{"Name": "@",
		"Templates": [{"DestPath": "@", "EmbeddedTmpl": "{{ key \"@\" }}"}]}]}]}`, "@", `\u001b[2J\u009b\u202e`)
	for _, args := range [][]string{{"-"}, {"-json", "-"}, {"-t={{.JobID}}", "-"}, {"\x1b[2J.hcl"}} {
		_, stdout, stderr := runJobCheck(t, job, args...)
		must.StrContains(t, stdout+stderr, "[2J")
		must.False(t, strings.ContainsAny(stdout+stderr, "\x1b\u009b\u202e"))
	}
}

func TestJobCheckManualIsCurrent(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../website/job-check.md")
	must.NoError(t, err)
	_, stdout, stderr := runJobCheck(t, "", "-nomad-bin", programs.Path(t, programs.Nomad), "../internal/jobcheck/testdata/web.nomad.hcl")
	must.Eq(t, "", stderr)
	must.StrContains(t, string(manual), stdout)
	for _, code := range jobCheckCodes() {
		must.StrContains(t, string(manual), "| `"+code+"` |")
	}
}

func TestJobCheckGoesThroughAFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write := func(name, text string) { must.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)) }
	write("b.json", jobWithANote)
	code, stdout, _ := runJobCheck(t, "", "-json", dir)
	var reports []jobcheck.Report
	must.NoError(t, json.Unmarshal([]byte(stdout), &reports))
	must.Eq(t, filepath.Join(dir, "b.json"), reports[0].File)
	must.Zero(t, code)

	code, _, _ = runJobCheck(t, jobAtRisk, "-", dir)
	must.Eq(t, 2, code)

	// A bad file fails the run, and hides no other.
	write("a.nomad.json", "{")
	code, stdout, stderr := runJobCheck(t, jobAtRisk, dir, "-")
	must.Eq(t, 1, code)
	must.StrContains(t, stderr, "a.nomad.json: line 1")
	for _, line := range []string{dir + "/a.nomad.json - error", dir + "/b.json web nothing at risk", "- web 2 risks"} {
		hasLine(t, stdout, line)
	}
}

func TestJobCheckFixesOnceAndOnlyWhatIsNotIgnored(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "web.nomad")
	must.NoError(t, os.WriteFile(path, []byte("job \"web\" {\n  group \"g\" {\n    task \"t\" {}\n  }\n}\n"), 0o600))
	for _, step := range []struct{ args, want string }{{"-ignore=no-lost-after", "[]\n"}, {"-outage=14d", "[g]\n"}, {"", "[]\n"}} {
		args := append(strings.Fields(step.args), "-fix", "-stale-reschedule", "-t={{.Fixed}}", "-nomad-bin", programs.Path(t, programs.Nomad), path)
		code, stdout, stderr := runJobCheck(t, "", args...)
		must.Eq(t, step.want, stdout+stderr)
		must.Zero(t, code)
	}
	must.FileContains(t, path, `lost_after = "336h"`)
}
