package scenario

import (
	"fmt"
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

// WithAndWithoutACLs runs a scenario twice, side by side.
func WithAndWithoutACLs(t *testing.T, body func(t *testing.T, acls bool)) {
	t.Parallel()
	for _, acls := range []bool{false, true} {
		t.Run(fmt.Sprintf("acls=%t", acls), func(t *testing.T) {
			t.Parallel()
			body(t, acls)
		})
	}
}

// OnBothNomads runs a scenario on the newest and the oldest Nomad, side by side.
func OnBothNomads(t *testing.T, body func(t *testing.T, nomad string)) {
	t.Parallel()
	for name, nomad := range map[string]string{"1.11": programs.Nomad, "1.9": programs.Nomad19} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			body(t, nomad)
		})
	}
}
