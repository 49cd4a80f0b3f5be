// Package site proves that the nodes of a cut-off site keep a live service catalog.
package site

import (
	"testing"

	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

func TestMain(m *testing.M) { scenario.Main(m) }
