package scenario

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/cluster"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// Holdover runs a command on the node, whatever its exit code.
func Holdover(t *testing.T, client *cluster.Client, args ...string) cluster.Output {
	t.Helper()
	out, err := client.Holdover(t.Context(), args...)
	must.NoError(t, err)
	return out
}

// MustPrint checks the exit code, and that each pattern matches the output. A
// space in a pattern stands for a column's padding too.
func MustPrint(t *testing.T, out cluster.Output, code int, patterns ...string) {
	t.Helper()
	must.Eq(t, code, out.ExitCode, must.Sprint(out))
	for _, pattern := range patterns {
		must.RegexMatch(t, regexp.MustCompile("(?m)"+strings.ReplaceAll(pattern, " ", " +")), out.String())
	}
}

func ReadHistory(t *testing.T, client *cluster.Client) (outages []structs.Outage) {
	t.Helper()
	must.NoError(t, json.Unmarshal([]byte(Holdover(t, client, "history", "-json").Stdout), &outages))
	return outages
}

// ScrapeMetrics returns what a node serves at its -metrics-address.
func ScrapeMetrics(t *testing.T, address string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	must.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	must.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	must.NoError(t, err)
	return string(body)
}
