package gate

import (
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
)

// action is what to do with a query that its upstream cannot answer.
type action int

const (
	pass  action = iota // let the error through, as stock Nomad would
	hold                // keep the query waiting
	serve               // answer from the cache
)

// decide is the one rule for serving, for all three upstreams. cached says
// that there is an answer which the asker could use, and age how old it is.
func decide(asker allocrunner.Standing, cached bool, age time.Duration) action {
	usable := cached && asker.Allows(age)
	switch {
	case asker.Exit && !usable:
		return pass
	case asker.Doubtful:
		return hold
	case !asker.StaleOK || !asker.Started:
		return pass
	case usable:
		return serve
	default:
		return hold
	}
}
