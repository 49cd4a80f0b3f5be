package gate

import (
	"time"

	"github.com/nomad-holdover/holdover/client/allocrunner"
)

// Action is what to do for an asker whom its upstream cannot answer.
type Action int

// The actions.
const (
	Pass  Action = iota // let the error through, as stock Nomad would
	Hold                // keep the asker waiting
	Serve               // answer from the cache
)

func (a Action) String() string { return [...]string{"pass the error", "hold", "serve"}[a] }

// decide is the one rule for serving, for answers, tokens and identities alike.
// cached says that there is something which the asker could use, and age how old
// it is.
func decide(asker allocrunner.Standing, cached bool, age time.Duration) (_ Action, reason string) {
	lack := ""
	if !cached {
		lack = "nothing usable is cached"
	} else if !asker.Allows(age) {
		lack = "past the limit"
	}
	switch {
	case asker.Exit && lack != "":
		return Pass, lack + ", and exit_on_retry_failure is set"
	case asker.Doubtful:
		return Hold, "it may be a first render"
	case !asker.StaleOK:
		return Pass, "not protected"
	case !asker.Started:
		return Pass, "first render"
	case lack != "":
		return Hold, lack
	default:
		return Serve, "running, and within the limit"
	}
}
