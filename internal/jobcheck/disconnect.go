package jobcheck

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

func (s scope) checkDisconnect() {
	disconnect := cmp.Or(s.group.Disconnect, &api.DisconnectStrategy{})
	lostAfter, stopAfter := value(disconnect.LostAfter), value(disconnect.StopOnClientAfter)
	//nolint:staticcheck // Old job files still have these, and need telling.
	oldLostAfter, oldStopAfter := value(s.group.MaxClientDisconnect), value(s.group.StopAfterClientDisconnect)
	lasting := func(d time.Duration) string { return fmt.Sprintf("lost_after = %q", plaintext.Duration(d)) }
	const keepOriginal = "replace = false"

	switch {
	case stopAfter > 0:
		s.add(StopOnClientAfter, Risk,
			fmt.Sprintf("The node stops the group %s after it loses the servers, whatever is cached.", plaintext.Duration(stopAfter)),
			"Unless that is the intent, "+s.setInDisconnect(lasting(s.outage)))
	case lostAfter > 0:
		if lostAfter < s.outage {
			s.add(ShortLostAfter, Risk,
				fmt.Sprintf("The servers mark the group lost %s into an outage of %s, and stop it as soon as the node reconnects.",
					plaintext.Duration(lostAfter), plaintext.Duration(s.outage)),
				"To outlast it, "+s.setInDisconnect(lasting(s.outage)))
		}
		if value(disconnect.Replace) && !s.jobIs(api.JobTypeSystem, api.JobTypeSysbatch) {
			s.add(Replaced, Note,
				"While the node is cut off the servers start a replacement elsewhere, and at reconnect they stop one of the two.",
				"To keep only the original, "+s.setInDisconnect(keepOriginal))
		}
	case oldLostAfter > 0:
		s.add(NoLostAfter, Risk,
			"Nomad 1.10 and later ignore max_client_disconnect, so the servers stop the group when a cut-off node reconnects.",
			"To keep it, "+s.setInDisconnect(lasting(max(oldLostAfter, s.outage))))
	case oldStopAfter > 0:
		s.add(NoLostAfter, Risk,
			fmt.Sprintf("With stop_after_client_disconnect, Nomad 1.9 stops the group %s after the node loses the servers. "+
				"Later versions ignore it, and stop the group at reconnect.", plaintext.Duration(oldStopAfter)),
			"To keep it, "+s.setInDisconnect(lasting(s.outage), keepOriginal))
	default:
		s.add(NoLostAfter, Risk,
			"The servers mark the group lost when its node misses heartbeats, and stop it as soon as the node reconnects.",
			"To keep it, "+s.setInDisconnect(lasting(s.outage), keepOriginal))
	}
}

// setInDisconnect advises settings, and the removal of those that Nomad refuses
// beside them. It does not write them as a block: on one line, HCL takes only one.
func (s scope) setInDisconnect(settings ...string) string {
	advice := "set " + strings.Join(settings, " and ") + " in the group's disconnect block"
	//nolint:staticcheck // Nomad 1.9 reads the old keys.
	for _, conflict := range []struct {
		key string
		set bool
	}{
		{"stop_on_client_after", value(s.group.Disconnect).StopOnClientAfter != nil},
		{"max_client_disconnect", s.group.MaxClientDisconnect != nil},
		{"stop_after_client_disconnect", s.group.StopAfterClientDisconnect != nil},
		{"prevent_reschedule_on_lost", value(s.group.PreventRescheduleOnLost)},
	} {
		if conflict.set {
			advice += ", and remove " + conflict.key
		}
	}
	return advice + "."
}
