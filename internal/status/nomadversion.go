package status

import (
	"github.com/hashicorp/go-version"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

// newestRun is the Nomad that the scenarios run on.
var newestRun = version.Must(version.NewVersion("1.11.3"))

// UntestedNomad warns of a version that is newer than any that was run.
func UntestedNomad(nomad string) []structs.Warning {
	v, err := version.NewVersion(nomad)
	if err != nil || !v.Core().GreaterThan(newestRun) {
		return nil
	}
	return []structs.Warning{nomadUntested.With(v, newestRun)}
}
