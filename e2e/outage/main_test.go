// Package outage proves what running and new tasks get while the servers, Consul
// or Vault are away, and which policy decides it.
package outage

import (
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m) }
