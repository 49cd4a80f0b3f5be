package jobcheck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-holdover/holdover/internal/plaintext"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func (s scope) checkMeta(meta map[string]string) {
	_, complaints := s.node.Override(meta)
	for _, complaint := range complaints {
		s.add(BadMeta, Risk, "The node's setting applies, since "+complaint+".", "Correct the value, or remove the key.")
	}
	for _, key := range slices.Sorted(maps.Keys(meta)) {
		ours := strings.HasPrefix(strings.ToLower(strings.ReplaceAll(key, "-", "_")), "holdover_")
		if ours && !slices.Contains(policy.MetaKeys, key) {
			s.add(BadMeta, Risk, fmt.Sprintf("Meta key %q is not a setting, and has no effect.", key),
				"Use one of "+strings.Join(policy.MetaKeys, ", ")+".")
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

// policy returns the task's.
func (s scope) policy() policy.Policy {
	effective, _ := s.node.Override(s.meta()) // checkMeta reports bad values
	return effective
}

func (s scope) checkPolicy() {
	remove := func(key string) string {
		return "Unless that is the intent, remove " + key + " from the meta of the task, its group and the job."
	}
	effective := s.policy()
	if !effective.StaleOK {
		s.add(OptedOut, Risk,
			"The task is opted out, so nothing is cached for it. As on stock Nomad, it is killed when its templates run out of retries.",
			remove(structs.MetaStaleOK))
		return
	}
	severity, cost := Note, "keeps its last render but could not start again"
	if effective.Exit {
		severity, cost = Risk, "fails"
		s.add(ExitOnRetryFailure, Note,
			"The task fails once its answers are past the stale limit, or are denied, where others keep their last render.",
			remove(structs.MetaExitOnRetryFailure))
	}
	if !effective.Allows(s.outage) {
		s.add(ShortStaleLimit, severity,
			fmt.Sprintf("Its answers are past their limit %s into an outage of %s, and the task then %s.",
				plaintext.Duration(effective.Limit), plaintext.Duration(s.outage), cost),
			remove(structs.MetaStaleLimit))
	}
}
