// Package vault proves what becomes of tokens, leases and certificates through
// outages and agent restarts.
package vault

import (
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m) }
