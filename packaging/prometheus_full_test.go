//go:build full

package packaging_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
)

func promtool(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
	must.NoError(t, err, must.Sprintf("promtool, from Debian's prometheus package, said:\n%s", out))
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must.NoError(t, err)
	return string(text)
}

func TestFullAlertsFireWhenTheyShould(t *testing.T) {
	const cases = "testdata/alerts_test.yml"
	promtool(t, "check", "rules", "alerts.yml")
	promtool(t, "test", "rules", cases)
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, "alerts.yml"), -1) {
		must.True(t, strings.Contains(read(t, cases), `alertname="`+alert[1]+`"`), must.Sprintf("%s has no case for %s", cases, alert[1]))
	}
}

// promtool parses queries only as rules, and reads JSON as it does YAML.
func TestFullPrometheusAcceptsTheDashboardsQueries(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	must.NoError(t, json.Unmarshal([]byte(read(t, "dashboard.json")), &dashboard))
	variables := strings.NewReplacer("$instance", ".*", "$__range", "1d", "$__rate_interval", "1m")
	var rules []map[string]string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, map[string]string{"record": "panel", "expr": variables.Replace(target.Expr)})
		}
	}
	must.SliceNotEmpty(t, rules)
	text, err := json.Marshal(map[string]any{"groups": []any{map[string]any{"name": "dashboard", "rules": rules}}})
	must.NoError(t, err)
	path := filepath.Join(t.TempDir(), "rules.yml")
	write(t, path, string(text))
	promtool(t, "check", "rules", "--lint=none", path)
}
