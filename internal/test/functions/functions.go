// Package functions lists the template functions that consul-template has, so
// that tests notice a new one.
package functions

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
)

// Queries returns what each function that depends on anything asks for.
func Queries(t *testing.T) map[string][]dependency.Dependency {
	t.Helper()
	used := map[string][]dependency.Dependency{}
	for _, name := range dependentFunctions(t) {
		for _, args := range []string{`"a"`, ``, `"a" "b"`, `true`} {
			parsed, err := template.NewTemplate(&template.NewTemplateInput{Contents: "{{ " + name + " " + args + " }}"})
			must.NoError(t, err)
			if result, err := parsed.Execute(&template.ExecuteInput{Brain: template.NewBrain()}); err == nil {
				used[name] = append(used[name], result.Used.List()...)
			}
		}
		must.SliceNotEmpty(t, used[name], must.Sprint(name))
	}
	return used
}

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
