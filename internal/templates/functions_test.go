package templates

import (
	"testing"

	"github.com/hashicorp/consul-template/dependency"
	"github.com/shoenig/test/must"

	library "github.com/nomad-holdover/holdover/internal/test/functions"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestFunctionsMatchConsulTemplate(t *testing.T) {
	t.Parallel()
	kinds := map[dependency.Type]structs.Kind{
		dependency.TypeNomad:  structs.KindNomad,
		dependency.TypeConsul: structs.KindConsul,
		dependency.TypeVault:  structs.KindVault,
	}
	actual := map[string]structs.Kind{}
	for name, used := range library.Queries(t) {
		if kind, ok := kinds[used[0].Type()]; ok {
			actual[name] = kind
		}
	}
	must.Eq(t, actual, functions)
}
