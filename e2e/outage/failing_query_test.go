package outage

import (
	"net/http"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/badlinks"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
)

// These rows of the table of bad links need no root. The rest are in links/.
func TestQueryFailsWhileItsUpstreamIsHealthy(t *testing.T) {
	t.Parallel()
	for _, row := range []badlinks.Row{
		badlinks.DeadAuditDevice(), badlinks.VaultRateLimit(),
		badlinks.ConsulError(http.StatusTooManyRequests), badlinks.ConsulError(http.StatusInternalServerError),
	} {
		t.Run(row.Name, func(t *testing.T) {
			t.Parallel()
			scenario.StartFirst(t)
			result, err := row.Run(t.Context(), t.ArtifactDir())
			must.NoError(t, err)
			t.Logf("Holdover: %s\nStock:    %s", result.Holdover, result.Stock)
			must.NoError(t, result.Missed)
		})
	}
}
