//go:build full

package outage

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/internal/test/scenario"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

const agentServices = "/v1/agent/services"

// countListings stands in front of Consul, and counts the lists of its agent's services.
func countListings(t *testing.T, c *cluster.Cluster) (_ *atomic.Int64, options cluster.ClientOptions) {
	var count atomic.Int64
	options.HCL = inFrontOfConsul(t, c, func(_ *http.Request, forward func()) { forward() }, func(r *http.Request) {
		if r.URL.Path == agentServices {
			count.Add(1)
		}
	})
	return &count, options
}

func atLeast(want int64, count *atomic.Int64) scenario.Condition {
	return func() error {
		if got := count.Load(); got < want {
			return fmt.Errorf("the services have been listed %d times, want %d", got, want)
		}
		return nil
	}
}

// Nomad lists the services twice a minute. Here it has no token, and nor has the application.
func TestFullOnlyNomadsOwnCallsToAHealthyConsulAreAnsweredLocally(t *testing.T) {
	t.Parallel()
	scenario.StartFirst(t)
	c := scenario.StartCluster(t, cluster.Options{Consul: true})
	ours, options := countListings(t, c)
	client := scenario.StartHoldover(t, c, options)
	stocks, options := countListings(t, c)
	scenario.StartClient(t, c, options)
	scenario.Eventually(t, scenario.Patience, atLeast(1, ours), scenario.UpstreamsAre(t, client, structs.UpstreamUp, structs.KindConsul))
	application := func() (status int, body string) {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, scenario.UpstreamOfKind(t, client, structs.KindConsul).Listen+agentServices, nil)
		must.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		must.NoError(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must.NoError(t, err)
		return response.StatusCode, string(text)
	}

	// The first answer may be from before Consul was known to be up, and is then not kept.
	scenario.Eventually(t, 2*scenario.Patience, atLeast(4, stocks))
	must.LessEq(t, 2, ours.Load())

	must.NoError(t, c.Consul.Register(t.Context(), "newcomer", 80))
	_, listed := application()
	must.StrContains(t, listed, "newcomer")

	c.Consul.Link.Refuse()
	scenario.Eventually(t, scenario.Patience, scenario.UpstreamsAre(t, client, structs.UpstreamDown, structs.KindConsul))
	status, _ := application()
	must.Eq(t, http.StatusBadGateway, status)
	asksAgain := atLeast(ours.Load()+1, ours)
	c.Consul.Link.Flow()
	scenario.Eventually(t, scenario.Patience, asksAgain)
}
