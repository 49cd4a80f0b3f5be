package vault

import (
	"regexp"

	"github.com/hashicorp/go-version"
)

// habits are how a version of Nomad treats its tasks' tokens.
type habits struct {
	// perTask: each task logs in and renews by itself, first 15 s after it is
	// restored. It asks for the default TTL, and is killed by a refused renewal.
	perTask bool
	// touchy: vault.change_mode is applied on every renewal that succeeds.
	touchy bool
}

var (
	nomadAgent   = regexp.MustCompile(`^Nomad/v?(\d+\.\d+\.\d+)`)
	firstPerTask = version.Must(version.NewVersion("2.0.5"))
)

// habits takes every later Nomad for perTask. If one stops killing, that costs
// a stranded token; the opposite guess would cost the task.
func (c call) habits() habits {
	named := nomadAgent.FindStringSubmatch(c.Header.Get("User-Agent"))
	if named == nil {
		return habits{}
	}
	v, err := version.NewVersion(named[1])
	if err != nil {
		return habits{}
	}
	return habits{perTask: v.GreaterThanOrEqual(firstPerTask), touchy: v.Equal(firstPerTask)}
}
