package allocs

import (
	"context"
	"errors"
	"maps"
	"sync/atomic"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/servers"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

var text = rpcwire.Text

// newAllocs returns the Offline of a node that runs "abcd". Its server answers
// ACL.WhoAmI with whoAmI, and refuses an operator's calls.
func newAllocs(t *testing.T, whoAmI func() (accessor, errorText string)) *Offline {
	c := servers.New(t, 1)
	c.Handle("ACL.WhoAmI", func(rpcwire.Value) (rpcwire.Value, error) {
		accessor, errorText := whoAmI()
		if errorText != "" {
			return nil, errors.New(errorText)
		}
		token := rpcwire.Map{"AccessorID": text(accessor)}.Value()
		return rpcwire.Map{"Identity": rpcwire.Map{"ACLToken": token}.Value()}.Value(), nil
	})
	c.Handle("Alloc.GetAllocs", func(rpcwire.Value) (rpcwire.Value, error) {
		return rpcwire.Map{"Allocs": rpcwire.Array(rpcwire.Map{
			"ID": text("abcd"), "Namespace": text("default"), "ClientStatus": text("pending"),
			"Job": rpcwire.Map{"Type": text("service")}.Value(), "SignedIdentities": rpcwire.Map{"app": text("the-jwt")}.Value(),
		}.Value())}.Value(), nil
	})
	c.Handle("Alloc.GetAlloc", func(rpcwire.Value) (rpcwire.Value, error) { return nil, errors.New("refused") })
	link, tasks := c.Link, c.Tasks
	updates := NewUpdates(link, tasks)
	watch := NewWatch(updates, NewReplay(ReplayConfig{StateDir: link.StateDir, Tasks: tasks, File: link.File, Clock: link.Clock, Log: link.Log}), nil)
	_, err := watch.Fetch(t.Context(), rpcwire.Map{}.Value())
	must.NoError(t, err)
	return NewOffline(link, watch, updates)
}

func noACLs() (accessor, errorText string) { return "acls-disabled", "" }

var (
	get  = rpcwire.Map{"AllocID": text("abcd")}.Value()
	list = rpcwire.Map{"Prefix": text("ab"), "Namespace": text("*")}
)

func TestACutOffNodeAnswersForItsOwnAllocations(t *testing.T) {
	a := newAllocs(t, noACLs)
	must.True(t, a.askAboutACLs(t.Context()))
	_, err := a.Get(t.Context(), get)
	must.EqError(t, err, "refused") // the servers' word stands

	a.link.Drill(time.Hour)
	update := rpcwire.Map{"ID": text("abcd"), "ClientStatus": text("running")}.Value()
	_, err = a.updates.FromClient(t.Context(), rpcwire.Map{"Alloc": rpcwire.Array(update)}.Value())
	must.Error(t, err)
	reply, err := a.Get(t.Context(), get)
	must.NoError(t, err)
	must.Eq(t, "running", reply.Get("Alloc", "ClientStatus").Text())
	must.StrNotContains(t, string(reply), "the-jwt")
	reply, err = a.List(t.Context(), list.Value())
	must.NoError(t, err)
	must.Eq(t, 1, reply.Get("Allocations").Len())

	for field, value := range map[string]rpcwire.Value{
		"Prefix": text(""), "Namespace": text("other"), "Filter": text("x"), "MinQueryIndex": rpcwire.Uint(1),
	} {
		request := maps.Clone(list)
		request[field] = value
		_, err = a.List(t.Context(), request.Value())
		must.ErrorContains(t, err, "unreachable", must.Sprint(field))
	}
}

func TestNothingIsAnsweredUnlessACLsAreKnownToBeOff(t *testing.T) {
	for name, answers := range map[string][][2]string{
		"never asked": {},
		"on":          {{"anonymous", ""}},
		"turned on":   {{"acls-disabled", ""}, {"", "Permission denied"}},
	} {
		t.Run(name, func(t *testing.T) {
			var asked atomic.Int32
			a := newAllocs(t, func() (string, string) {
				answer := answers[asked.Add(1)-1]
				return answer[0], answer[1]
			})
			for range answers {
				must.True(t, a.askAboutACLs(t.Context()))
			}
			a.link.Drill(time.Hour)
			_, err := a.Get(t.Context(), get)
			must.ErrorContains(t, err, "holdover alloc status")
			_, err = a.List(t.Context(), list.Value())
			must.ErrorContains(t, err, "holdover alloc status")
			must.ErrorContains(t, err, "holdover token")
		})
	}
}

func TestAnUnansweredQuestionAboutACLsIsAskedAgain(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	var asked atomic.Int32
	newAllocs(t, func() (string, string) {
		if asked.Add(1) == 2 {
			stop()
		}
		return "", "No cluster leader"
	}).Run(ctx)
	must.Eq(t, 2, asked.Load())
}

func TestACLsAreAskedAboutOnceOnEachConnection(t *testing.T) {
	servers.Run(t, 1, func(t *testing.T, c *servers.Cluster) {
		c.Go(NewOffline(c.Link, nil, nil).Run)
		for range 3 {
			c.Link.Node.HeartbeatFailed()
			c.Link.Node.HeartbeatAccepted("")
			servers.Pass(time.Second)
		}
		must.SliceLen(t, 1, c.Calls("ACL.WhoAmI"))
		c.Link.Reconnect()
		servers.Pass(time.Second)
		must.SliceLen(t, 2, c.Calls("ACL.WhoAmI"))
	})
}
