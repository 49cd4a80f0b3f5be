package command

import (
	"encoding/json"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

const unruly = "a\x1b[2J\u009b\u202e\t\r\nFORGED"

func TestForeignTextNeverControlsTheTerminal(t *testing.T) {
	for _, args := range [][]string{{"status"}, {"alloc", "status", "ab2"}, {"alloc", "status", "ab"}, {"history"}, {"drill", "nomad", "-yes", "-for=1s"}} {
		for _, format := range []string{"-no-color", "-verbose", "-json", "-t={{.}}"} {
			synctest.Test(t, func(t *testing.T) {
				node := newFakeNode()
				task := &node.status.Tasks[0]
				task.JobID, task.Group, task.Task, task.Reason = unruly, unruly, unruly, unruly
				task.State, task.LostAfterSeconds = structs.StateBlocked, 0
				node.status.Upstreams[0].Cause = unruly
				node.status.Warnings = []structs.Warning{{Code: unruly, Message: unruly}}
				node.queries = []structs.Query{{Query: unruly}}
				node.outages = []structs.Outage{{Name: unruly, Cause: unruly, Tasks: []structs.OutageTask{{JobID: unruly}}}}

				got := node.run(append(args, format)...)
				all := got.stdout + got.stderr
				must.StrContains(t, all, "FORGED")
				must.StrNotContains(t, all, "\nFORGED")
				must.False(t, strings.ContainsFunc(all, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }), must.Sprint(args, format))
			})
		}
	}
}

func TestJSONLosesNothing(t *testing.T) {
	node := newFakeNode()
	node.status.Tasks[0].JobID, node.status.Warnings = unruly, []structs.Warning{}
	var decoded structs.Status
	must.NoError(t, json.Unmarshal([]byte(node.run("status", "-json").stdout), &decoded))
	must.Eq(t, node.status, decoded)
}

func TestATemplateKeepsItsOwnLayout(t *testing.T) {
	node := newFakeNode()
	must.Eq(t, "api\tfresh\nweb\tfresh\n", node.run("status", "-t", `{{range .Tasks}}{{.JobID}}{{"\t"}}{{.State}}{{"\n"}}{{end}}`).stdout)

	got := node.run("status", "-t", "before {{.Missing}}")
	must.Eq(t, 1, got.code)
	must.Eq(t, "", got.stdout)
}

func TestColumnsAlignWhateverTheyHold(t *testing.T) {
	var out strings.Builder
	printer{&out, true}.table([]row{{"Job", "N"}, {"日本", 1}, {styled{red, "a\t"}, 2}, {"a|b", ""}})
	must.Eq(t, "Job   N\n日本  1\n\x1b[1;31ma\\t\x1b[0m   2\na|b   <none>\n", out.String())
}

func TestWidthCountsColumns(t *testing.T) {
	for text, want := range map[string]int{"web": 3, "日本": 4, "e\u0301": 1} {
		var out strings.Builder
		printer{w: &out}.table([]row{{text, "|"}, {"-", "|"}})
		must.Eq(t, text+"  |\n-"+strings.Repeat(" ", want-1)+"  |\n", out.String())
	}
}

func TestColorNeedsATerminalAndNoObjection(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	must.NoError(t, err)
	defer func() { must.NoError(t, terminal.Close()) }()
	t.Setenv("TERM", "xterm")
	t.Setenv("NO_COLOR", "")

	must.True(t, (&meta{stdout: terminal}).out().color)
	must.False(t, (&meta{stdout: new(strings.Builder)}).out().color)
	must.False(t, (&meta{stdout: terminal, noColor: true}).out().color)
	t.Setenv("NO_COLOR", "1")
	must.False(t, (&meta{stdout: terminal}).out().color)
}
