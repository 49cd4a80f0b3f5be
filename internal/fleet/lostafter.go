package fleet

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/status"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

// ignoresOldKey is the first Nomad to ignore max_client_disconnect, even in a
// job that was registered earlier.
var ignoresOldKey = version.Must(version.NewVersion("1.10.0"))

func lostAfter(group *api.TaskGroup) time.Duration {
	if group.Disconnect == nil || group.Disconnect.LostAfter == nil {
		return 0
	}
	return *group.Disconnect.LostAfter
}

// applyOldKey turns max_client_disconnect into lost_after, where the servers go by it.
func (s servers) applyOldKey(ctx context.Context, jobs map[jobVersion]*api.Job) error {
	var members *api.ServerMembers
	for _, job := range jobs {
		for _, group := range job.TaskGroups {
			old := group.MaxClientDisconnect //nolint:staticcheck // Nomad 1.9 reads it.
			if old == nil || lostAfter(group) > 0 {
				continue
			}
			if members == nil {
				if _, err := s.Raw().Query("/v1/agent/members", &members, new(api.QueryOptions).WithContext(ctx)); err != nil {
					return err
				}
			}
			// In an upgrade, any server may be the next leader.
			upgraded := func(m *api.AgentMember) bool {
				build, err := version.NewVersion(m.Tags["build"])
				return err == nil && build.Core().GreaterThanOrEqual(ignoresOldKey) && m.Status == "alive" &&
					(job.Region == nil || m.Tags["region"] == *job.Region)
			}
			if members != nil && !slices.ContainsFunc(members.Members, upgraded) {
				group.Disconnect = &api.DisconnectStrategy{LostAfter: old}
			}
		}
	}
	return nil
}

// warnOfLostAfter names each group that the servers stop after an outage of any length.
func (v *verdict) warnOfLostAfter(allocs []alloc, k knowledge) {
	for _, a := range allocs {
		if _, group := k.groupOf(a); group != nil && lostAfter(group) == 0 && a.wanted() {
			v.Warnings = append(v.Warnings, structs.Warning{Code: "no-lost-after", AllocID: a.ID, Message: fmt.Sprintf(
				"Group %q of job %q in namespace %q has no disconnect.lost_after, so the servers stop it when its node returns from an outage.",
				a.TaskGroup, a.JobID, a.Namespace), Remedy: status.AddLostAfter})
		}
	}
	slices.SortFunc(v.Warnings, func(a, b structs.Warning) int {
		return cmp.Or(strings.Compare(a.Message, b.Message), strings.Compare(a.AllocID, b.AllocID))
	})
	v.Warnings = slices.CompactFunc(v.Warnings, func(a, b structs.Warning) bool { return a.Message == b.Message })
}
