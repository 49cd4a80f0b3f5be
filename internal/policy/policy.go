// Package policy says how much staleness a task accepts.
package policy

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// MetaKeys are the keys that Override reads.
var MetaKeys = []string{structs.MetaStaleOK, structs.MetaStaleLimit, structs.MetaExitOnRetryFailure, structs.MetaStaleReschedule, structs.MetaStaleSite}

// Policy is the node's settings, or a task's.
type Policy struct {
	StaleOK    bool
	Limit      time.Duration // zero: none
	Exit       bool          // with no usable answer, let errors through
	Reschedule bool          // with the servers away, start it again when it fails
	Frozen     bool          // its services are as the servers last gave them
}

// Allows reports whether an answer of that age may be served.
func (p Policy) Allows(age time.Duration) bool { return p.Limit == 0 || age <= p.Limit }

// Override applies a task's meta to the node's policy. A bad value leaves the
// node's setting, and gives a complaint.
func (p Policy) Override(meta map[string]string) (_ Policy, complaints []string) {
	for _, key := range MetaKeys {
		value, ok := meta[key]
		if !ok {
			continue
		}
		var problem string
		switch text := strings.TrimSpace(value); key {
		case structs.MetaStaleOK:
			problem = setBool(&p.StaleOK, text)
		case structs.MetaExitOnRetryFailure:
			problem = setBool(&p.Exit, text)
		case structs.MetaStaleReschedule:
			problem = setBool(&p.Reschedule, text)
		case structs.MetaStaleSite:
			follows := !p.Frozen
			problem = setBool(&follows, text)
			p.Frozen = !follows
		case structs.MetaStaleLimit:
			problem = shorten(&p.Limit, text)
		}
		if problem != "" {
			complaints = append(complaints, fmt.Sprintf("meta %s = %.40q %s", key, value, problem))
		}
	}
	return p, complaints
}

func setBool(setting *bool, text string) (problem string) {
	value, err := strconv.ParseBool(text)
	if err != nil {
		return `is not "true" or "false"`
	}
	*setting = value
	return ""
}

func shorten(limit *time.Duration, text string) (problem string) {
	value, err := plaintext.ParseDuration(text)
	switch {
	case err != nil:
		return `is not a duration such as "30m", "12h" or "2d"`
	case *limit != 0 && (value == 0 || value > *limit):
		return fmt.Sprintf("is longer than the node's stale_limit of %s, which a job may only shorten", *limit)
	}
	*limit = value
	return ""
}
