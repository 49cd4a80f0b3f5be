// Package edge proves what a cut-off node does by itself: power cuts, failed
// tasks, Docker, and reconnecting.
package edge

import (
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m) }
