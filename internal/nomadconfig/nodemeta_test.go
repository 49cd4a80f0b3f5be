package nomadconfig

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestNodeMetaAnnouncesTheSettings(t *testing.T) {
	t.Parallel()
	for limit, want := range map[time.Duration]string{0: "unlimited", time.Millisecond: "1", 72 * time.Hour: "259200"} {
		var w hclWriter
		Settings{StaleLimit: limit}.announce(&w, "")
		must.StrContains(t, w.String(), `holdover_stale_limit_seconds = "`+want+`"`)
		must.StrContains(t, w.String(), `holdover_stale_ok = "false"`)
	}
	must.StrContains(t, describe(input{}.load(t)), `holdover_stale_ok = "true"`)
}
