// Package control proves an operator's emergency controls: overrides, the freeze,
// and stopping an allocation without the servers.
package control

import (
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m) }
