package command

import (
	"net/http"
	"net/http/httptest"
	"os/user"
	"strings"
	"testing"

	"github.com/posener/complete"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/api"
	"github.com/nomad-holdover/holdover/internal/rundir"
)

// fakeControls records the overrides that reach the agent.
type fakeControls struct {
	api.Controls
	dataDir  string
	requests []api.OverrideRequest
	by       string
	lost     bool
}

func (f *fakeControls) SetOverride(request api.OverrideRequest, by string) (api.ControlResult, error) {
	f.requests, f.by = append(f.requests, request), by
	return api.ControlResult{Durable: !f.lost}, nil
}

func newFakeControls(t *testing.T) *fakeControls {
	f := &fakeControls{dataDir: t.TempDir()}
	must.NoError(t, rundir.Make(rundir.Home(f.dataDir)))
	listener, err := api.Listen(rundir.Home(f.dataDir))
	must.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: api.HandlerWithControls(newFakeNode(), f)}}
	server.Start()
	t.Cleanup(server.Close)
	return f
}

func (f *fakeControls) set(stdin string, args ...string) ran {
	return session{stdin: stdin}.run(append([]string{"override", "set", "-data-dir", f.dataDir, "ab1", "app"}, args...)...)
}

func TestAnOverridesValuesArriveAsTheyWereMeant(t *testing.T) {
	f, large := newFakeControls(t), strings.Repeat("<", api.MaxValueBytes)
	for _, c := range []struct {
		stdin string
		args  []string
		value *string
		items map[string]string
	}{
		{args: []string{`nomadVar "a"`, "x=1=2", "y="}, items: map[string]string{"x": "1=2", "y": ""}},
		{args: []string{`key "a"`, "x=1"}, value: new("x=1")},
		{args: []string{`key "a"`, "--", "-5"}, value: new("-5")},
		{stdin: "one line\r\n", args: []string{`secret "a"`, "x=-"}, items: map[string]string{"x": "one line"}},
		{stdin: "two\nlines\n", args: []string{`key "a"`, "-"}, value: new("two\nlines\n")},
		{stdin: large, args: []string{`key "a"`, "-"}, value: &large},
	} {
		must.Eq(t, 0, f.set(c.stdin, c.args...).code, must.Sprint(c.args))
		got := f.requests[len(f.requests)-1]
		must.Eq(t, webAlloc, got.AllocID)
		must.Eq(t, c.value, got.Value)
		must.Eq(t, c.items, got.Items)
	}
}

func TestABadOverrideIsRefusedAndNotRepeated(t *testing.T) {
	f := newFakeControls(t)
	for _, c := range []struct {
		stdin, refusal string
		args           []string
	}{
		{"", "and a value", []string{"x=hunter2"}},
		{"", "put -- before it", []string{`key "a"`, "-hunter2"}},
		{"", "in single quotes", []string{"nomadVar", "a", "x=hunter2"}},
		{"", "name=value", []string{`nomadVar "a"`, "=hunter2"}},
		{"", "given twice", []string{`nomadVar "a"`, "hunter2=1", "hunter2=2"}},
		{"hunter2", "only one value", []string{`nomadVar "a"`, "x=-", "y=-"}},
		{"", "standard input is empty", []string{`nomadVar "a"`, "x=-"}},
		{"hunter2\xff", "UTF-8", []string{`nomadVar "a"`, "x=-"}},
		{strings.Repeat("hunter2", api.MaxValueBytes/6), "4 MiB", []string{`key "a"`, "-"}},
	} {
		got := f.set(c.stdin, c.args...)
		must.Eq(t, 1, got.code)
		must.StrContains(t, got.stderr, c.refusal)
		must.StrNotContains(t, got.stderr+got.stdout, "hunter2")
	}
	must.SliceEmpty(t, f.requests)
}

func TestTheUserIsTheKernelsWordAndSudoIsAClaim(t *testing.T) {
	f := newFakeControls(t)
	me, err := user.Current()
	must.NoError(t, err)
	t.Setenv("SUDO_USER", "")
	f.set("", `key "a"`, "1")
	must.Eq(t, me.Username, f.by)
	t.Setenv("SUDO_USER", "alice\n\x1b")
	f.set("", `key "a"`, "1")
	must.Eq(t, me.Username+` (claims to be "alice%0A%1B")`, f.by)
}

func TestAControlThatMissesTheDiskFails(t *testing.T) {
	f := newFakeControls(t)
	f.lost = true
	got := f.set("", `key "a"`, "1")
	must.Eq(t, 1, got.code)
	must.StrContains(t, got.stderr, "has not reached the disk")
}

func TestAnOverridesAllocationAndTaskAreCompleted(t *testing.T) {
	flag := "-data-dir=" + newFakeControls(t).dataDir
	must.Eq(t, []string{webAlloc}, new(remote).predictTarget(complete.Args{Completed: []string{flag}, Last: "ab1"}))
	must.Eq(t, []string{"app"}, new(remote).predictTarget(complete.Args{Completed: []string{flag, "ab1"}}))
}
