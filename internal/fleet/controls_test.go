package fleet

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestMarksOfAFreezeAndAStopEndThoughTheNodeIsSilent(t *testing.T) {
	node := &api.Node{Events: []*api.NodeEvent{{Subsystem: "Holdover", Message: structs.NodeEventStopped + "allocation a", Timestamp: noon}}}
	allocs := []alloc{{TaskStates: map[string]taskState{"app": {Events: []taskEvent{
		{Type: structs.EventOverridden},
		{Type: structs.EventFrozen, Details: map[string]string{structs.DetailUntil: noon.Add(time.Hour).Format(time.RFC3339)}},
	}}}}}
	for after, want := range map[time.Duration][]structs.ControlKind{
		time.Minute:    {structs.ControlFreeze, structs.ControlOverride, structs.ControlStop},
		2 * time.Hour:  {structs.ControlOverride, structs.ControlStop},
		25 * time.Hour: {structs.ControlOverride},
	} {
		v := verdict{Node: structs.Node{Version: "1"}}
		v.markControls(node, allocs, noon.Add(after))
		must.Eq(t, want, v.Controls)
	}
}
