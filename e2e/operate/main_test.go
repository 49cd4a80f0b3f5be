// Package operate proves what operators rely on: commands, events, packages,
// upgrades, stored files, TLS, and switching over and back.
package operate

import (
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m) }
