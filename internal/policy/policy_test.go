package policy

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestMetaOverridesTheNode(t *testing.T) {
	node := Policy{StaleOK: true, Limit: time.Hour}
	for _, c := range []struct {
		key, value string
		want       Policy
		complaint  string
	}{
		{structs.MetaStaleOK, "false", Policy{Limit: time.Hour}, ""},
		{structs.MetaExitOnRetryFailure, " true\n", Policy{StaleOK: true, Limit: time.Hour, Exit: true}, ""},
		{structs.MetaStaleLimit, "30m", Policy{StaleOK: true, Limit: 30 * time.Minute}, ""},
		{structs.MetaStaleLimit, "1h", node, ""},
		{"owner", "me", node, ""},
		{structs.MetaStaleLimit, "61m", node, "may only shorten"},
		{structs.MetaStaleLimit, "0", node, "may only shorten"},
		{structs.MetaStaleLimit, "-1s", node, "not a duration"},
		{structs.MetaStaleLimit, "2w", node, "not a duration"},
		{structs.MetaStaleLimit, "14d", node, "longer than"},
		{structs.MetaStaleOK, "", node, `is not "true" or "false"`},
		{structs.MetaStaleOK, "\x1b[2J", node, `holdover_stale_ok = "\x1b[2J"`},
	} {
		got, complaints := node.Override(map[string]string{c.key: c.value})
		must.Eq(t, c.want, got, must.Sprint(c))
		if c.complaint == "" {
			must.SliceEmpty(t, complaints, must.Sprint(c))
		} else {
			must.SliceLen(t, 1, complaints, must.Sprint(c))
			must.StrContains(t, complaints[0], c.complaint)
		}
	}
}

func TestABadValueLeavesTheOthersInForce(t *testing.T) {
	got, complaints := Policy{}.Override(map[string]string{
		structs.MetaStaleOK: "true", structs.MetaStaleLimit: "100h", structs.MetaExitOnRetryFailure: "maybe",
	})
	must.Eq(t, Policy{StaleOK: true, Limit: 100 * time.Hour}, got)
	must.SliceLen(t, 1, complaints)
}

func TestTheLimitIsInclusiveAndZeroIsNone(t *testing.T) {
	must.True(t, Policy{Limit: time.Hour}.Allows(time.Hour))
	must.False(t, Policy{Limit: time.Hour}.Allows(time.Hour+1))
	must.True(t, Policy{}.Allows(1<<62))
}
