package status

import (
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/programs"
)

func TestOnlyANomadNewerThanTheScenariosIsWarnedOf(t *testing.T) {
	must.Eq(t, programs.Version(programs.Nomad), newestRun.String())
	for nomad, warnings := range map[string]int{
		"": 0, "unknown": 0, "1.9.7": 0, "1.11.3": 0, "1.11.3+ent": 0, "1.11.10": 1, "2.0.0-rc.1": 1, "2.0.5+ent": 1,
	} {
		must.SliceLen(t, warnings, UntestedNomad(nomad), must.Sprint(nomad))
	}
}
