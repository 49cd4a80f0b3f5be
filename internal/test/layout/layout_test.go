// Package layout holds the module to its design: imports point one way.
package layout

import (
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/shoenig/test/must"
)

const module = "github.com/nomad-holdover/holdover/"

// tiers lists folders from the top down. A package belongs to the tier of its
// folder or of one above it, and may import its own tier and those below.
var tiers = [][]string{
	{"internal/test", "e2e"}, // above the product, which therefore cannot import them
	{"."},
	{"command"},
	{"internal/agent", "internal/control", "internal/jobcheck", "internal/fleet", "internal/split", "internal/migrate"},
	{"internal/api", "internal/status", "internal/relay"},
	{"internal/site", "internal/gate"},
	{"client", "internal/upstream", "internal/query", "internal/templates", "internal/workload"},
	{
		"internal/claims", "internal/clock", "internal/durable", "internal/nomadconfig", "internal/plaintext",
		"internal/policy", "internal/rundir", "internal/version", "internal/wait", "nomad/structs",
	},
}

// tierOf returns -1 for a package that has none.
func tierOf(dir string) int {
	return slices.IndexFunc(tiers, func(folders []string) bool {
		return slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(dir+"/", folder+"/") })
	})
}

// relayOf returns "vault" for internal/relay/vault and all below it.
func relayOf(dir string) string {
	rest, ok := strings.CutPrefix(dir, "internal/relay/")
	if !ok {
		return ""
	}
	name, _, _ := strings.Cut(rest, "/")
	return name
}

// A pkg is what a folder's files say, whatever their build tags. Test files
// are left out: they may import anything.
type pkg struct {
	documented bool
	imports    []string // folders of this module
}

func readPackages(t *testing.T, root fs.FS) map[string]pkg {
	t.Helper()
	packages := map[string]pkg{}
	must.NoError(t, fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (entry.Name() == "testdata" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		src, err := fs.ReadFile(root, name)
		must.NoError(t, err)
		file, err := parser.ParseFile(token.NewFileSet(), name, src, parser.ImportsOnly|parser.ParseComments)
		must.NoError(t, err)

		p := packages[path.Dir(name)]
		p.documented = p.documented || file.Doc.Text() != ""
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value) // it has been parsed
			if dir, ours := strings.CutPrefix(imported, module); ours {
				p.imports = append(p.imports, dir)
			}
		}
		packages[path.Dir(name)] = p
		return nil
	}))
	return packages
}

func breaches(packages map[string]pkg) []string {
	var found []string
	for dir, p := range packages {
		if !p.documented {
			found = append(found, dir+" has no package comment")
		}
		if tierOf(dir) < 0 {
			found = append(found, dir+" is in no tier")
		}
		for _, imported := range p.imports {
			switch from, to := relayOf(dir), relayOf(imported); {
			case tierOf(imported) >= 0 && tierOf(imported) < tierOf(dir):
				found = append(found, fmt.Sprintf("%s imports %s, which is above it", dir, imported))
			case from != "" && to != "" && from != to:
				found = append(found, fmt.Sprintf("%s imports %s, which is another relay's", dir, imported))
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func TestImportsPointDown(t *testing.T) {
	packages := readPackages(t, os.DirFS("../../.."))
	must.SliceContains(t, packages["."].imports, "command", must.Sprint("the module's root or name has changed"))
	for _, breach := range breaches(packages) {
		t.Error(breach)
	}
}

func TestEachRuleCanBeBroken(t *testing.T) {
	importing := func(dir string) *fstest.MapFile {
		return &fstest.MapFile{Data: fmt.Appendf(nil, "// Package p is here.\npackage p\nimport _ %q", module+dir)}
	}
	must.Eq(t, []string{
		". imports internal/test/node, which is above it",
		"internal/clock has no package comment",
		"internal/gate imports internal/relay/vault, which is above it",
		"internal/gateway is in no tier",
		"internal/relay/consul imports internal/relay/vault/tokens, which is another relay's",
	}, breaches(readPackages(t, fstest.MapFS{
		"main.go":                    importing("internal/test/node"),
		"internal/clock/a.go":        {Data: []byte("//go:build linux\npackage clock")},
		"internal/gate/a.go":         importing("internal/relay/vault"),
		"internal/gateway/a.go":      importing("internal/clock"),
		"internal/relay/consul/a.go": importing("internal/relay/vault/tokens"),

		// These are allowed.
		"internal/relay/vault/a.go": importing("internal/relay/vault/tokens"),
		"internal/status/a.go":      importing("internal/relay/vault/tokens"),
		"internal/gate/a_test.go":   importing("internal/test/node"),
	})))
}
