package templates

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/hashicorp/consul-template/template"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// dependentFunctions reads consul-template's source, since it does not export
// its functions. Those that can record a dependency are handed its brain.
func dependentFunctions(t *testing.T) []string {
	t.Helper()
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/hashicorp/consul-template/template").Output()
	must.NoError(t, err)
	file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(strings.TrimSpace(string(dir)), "template.go"), nil, 0)
	must.NoError(t, err)

	var names []string
	for node := range ast.Preorder(file) {
		entry, ok := node.(*ast.KeyValueExpr)
		if !ok {
			continue
		}
		key, ok := entry.Key.(*ast.BasicLit)
		if !ok {
			continue
		}
		for inner := range ast.Preorder(entry.Value) {
			if name, ok := inner.(*ast.Ident); ok && name.Name == "brain" {
				function, err := strconv.Unquote(key.Value)
				must.NoError(t, err)
				names = append(names, function)
			}
		}
	}
	return names
}

func TestFunctionsMatchConsulTemplate(t *testing.T) {
	t.Parallel()
	kinds := map[dependency.Type]structs.Kind{
		dependency.TypeNomad:  structs.KindNomad,
		dependency.TypeConsul: structs.KindConsul,
		dependency.TypeVault:  structs.KindVault,
	}
	actual := map[string]structs.Kind{}
	for _, name := range dependentFunctions(t) {
		var used []dependency.Dependency
		for _, args := range []string{`"a"`, ``, `"a" "b"`} {
			parsed, err := template.NewTemplate(&template.NewTemplateInput{Contents: "{{ " + name + " " + args + " }}"})
			must.NoError(t, err)
			if result, err := parsed.Execute(&template.ExecuteInput{Brain: template.NewBrain()}); err == nil {
				used = append(used, result.Used.List()...)
			}
		}
		must.SliceNotEmpty(t, used, must.Sprint(name))
		if kind, ok := kinds[used[0].Type()]; ok {
			actual[name] = kind
		}
	}
	must.Eq(t, actual, functions)
}
