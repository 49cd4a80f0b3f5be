package query

import "time"

// Decision is what to do for an asker whom its upstream cannot answer.
type Decision int

// The decisions.
const (
	Pass  Decision = iota // let the error through, as stock Nomad would
	Hold                  // keep the asker waiting
	Serve                 // answer from what is stored
)

func (d Decision) String() string { return [...]string{"pass the error", "hold", "serve"}[d] }

// Decide is the one rule for serving, for answers, tokens and identities alike.
// stored says that there is something which the asker could use, and age how old
// it is.
func Decide(asker Asker, stored bool, age time.Duration) (_ Decision, reason string) {
	lack := ""
	if !stored {
		lack = "nothing usable is cached"
	} else if !asker.Allows(age) {
		lack = "past the limit"
	}
	switch {
	case asker.Exit && lack != "":
		return Pass, lack + ", and exit_on_retry_failure is set"
	case asker.Stage == Unknown:
		return Hold, "it may be a first render"
	case !asker.StaleOK:
		return Pass, "not protected"
	case asker.Stage == FirstRender:
		return Pass, "first render"
	case lack != "":
		return Hold, lack
	default:
		return Serve, "running, and within the limit"
	}
}
