package jobcheck

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func (s scope) checkMeta(meta map[string]string) {
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		var fix string
		switch key {
		case structs.MetaStaleOK, structs.MetaExitOnRetryFailure:
			if _, err := strconv.ParseBool(meta[key]); err != nil {
				fix = `Use "true" or "false".`
			}
		case structs.MetaStaleLimit:
			if limit, err := time.ParseDuration(meta[key]); err != nil || limit < 0 {
				fix = `Use a duration such as "90m" or "48h"; there is no unit for days.`
			}
		default:
			if lower := strings.ToLower(key); strings.HasPrefix(lower, "holdover_") || strings.HasPrefix(lower, "holdover-") {
				s.add(BadMeta, Risk, fmt.Sprintf("Meta key %q is not a setting, and has no effect.", key),
					fmt.Sprintf("Use %s, %s or %s.", structs.MetaStaleOK, structs.MetaStaleLimit, structs.MetaExitOnRetryFailure))
			}
		}
		if fix != "" {
			s.add(BadMeta, Risk, fmt.Sprintf("%s = %q is not valid, so the node's setting applies.", key, meta[key]), fix)
		}
	}
}

// meta returns the task's meta, in which the innermost value wins.
func (s scope) meta() map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, s.job.spec.Meta)
	maps.Copy(merged, s.group.Meta)
	maps.Copy(merged, s.task.Meta)
	return merged
}

func (s scope) checkPolicy() {
	meta := s.meta()
	if on, err := strconv.ParseBool(meta[structs.MetaStaleOK]); err == nil && !on {
		s.add(OptedOut, Risk,
			"The task is opted out, so nothing is cached for it. As on stock Nomad, it is killed when its templates run out of retries.",
			"Unless that is the intent, remove "+structs.MetaStaleOK+" from meta.")
	} else if exit, _ := strconv.ParseBool(meta[structs.MetaExitOnRetryFailure]); exit {
		s.add(ExitOnRetryFailure, Note,
			"Once its answers are past the stale limit the task fails, where others keep their last render.",
			"Unless that is the intent, remove "+structs.MetaExitOnRetryFailure+" from meta.")
	}
}
