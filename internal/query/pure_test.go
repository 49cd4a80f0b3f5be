package query

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

const module = "github.com/nomad-holdover/holdover/"

// allowed has all that the package may import. Of those that can tell the time or
// take a lock, it may use only the names that are listed.
var allowed = map[string][]string{
	"cmp":                          nil,
	"slices":                       nil,
	"time":                         {"Duration", "Millisecond", "Second", "Minute", "Hour"},
	module + "client/servicecache": {"Digest", "Entry"},
	module + "internal/clock":      {"Instant", "Gaps"},
	module + "internal/policy":     nil,
	module + "nomad/structs":       nil,
}

// impurities lists what a file has that Step must do without. A nil source is read from the disk.
func impurities(t *testing.T, name string, source any) (found []string) {
	file, err := parser.ParseFile(token.NewFileSet(), name, source, 0)
	must.NoError(t, err)
	names := map[string][]string{}
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.ImportSpec:
			imported := strings.Trim(n.Path.Value, `"`)
			only, ok := allowed[imported]
			if names[path.Base(imported)] = only; !ok || n.Name != nil {
				found = append(found, "import "+imported)
			}
		case *ast.SelectorExpr:
			if pkg, ok := n.X.(*ast.Ident); ok && names[pkg.Name] != nil && !slices.Contains(names[pkg.Name], n.Sel.Name) {
				found = append(found, pkg.Name+"."+n.Sel.Name)
			}
		case *ast.GoStmt:
			found = append(found, "goroutine")
		case *ast.ChanType:
			found = append(found, "channel")
		}
		return true
	})
	return found
}

func TestThePackageHasNoLockClockChannelOrGoroutine(t *testing.T) {
	files, err := filepath.Glob("*.go")
	must.NoError(t, err)
	must.SliceContains(t, files, "step.go")
	for _, name := range files {
		if !strings.HasSuffix(name, "_test.go") {
			must.SliceEmpty(t, impurities(t, name, nil), must.Sprint(name))
		}
	}
}

func TestImpuritiesAreFound(t *testing.T) {
	const source = `package p
		import ("context"; "sync"; "time")
		func f(c chan time.Duration) { go time.Now() }`
	must.Eq(t, []string{"import context", "import sync", "channel", "goroutine", "time.Now"}, impurities(t, "p.go", source))
}
