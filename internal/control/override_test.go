package control

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/gate"
)

func TestABadValueIsRefusedAndNotQuoted(t *testing.T) {
	for _, c := range []struct {
		value gate.Value
		cause string
	}{
		{gate.Value{Text: new("s3cret\x00")}, "NUL byte"},
		{gate.Value{Items: map[string]string{"name": "s3cret\x00"}}, "NUL byte"},
		{gate.Value{Items: map[string]string{"s3cret\x00": "value"}}, "NUL byte"},
		{gate.Value{Items: map[string]string{"": "s3cret"}}, "no name"},
	} {
		err := checkValue(c.value)
		must.ErrorContains(t, err, c.cause)
		must.StrNotContains(t, err.Error(), "s3cret")
	}
	must.NoError(t, checkValue(gate.Value{Text: new("")}))
	must.NoError(t, checkValue(gate.Value{Items: map[string]string{"name": "two\nlines"}}))
}
