package version

import (
	"testing"

	"github.com/shoenig/test/must"
)

func TestOrderOfSources(t *testing.T) {
	t.Parallel()
	must.Eq(t, "1.2.3", choose("1.2.3", "v0.9.0"))
	must.Eq(t, "0.9.0", choose("", "v0.9.0"))
	must.Eq(t, "dev", choose("", "(devel)"))
	must.Eq(t, "dev", choose("", ""))
	must.NotEq(t, "", String())
}
