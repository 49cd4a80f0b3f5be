package nomad

import (
	"errors"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/client/allocrunner"
	"github.com/nomad-holdover/holdover/internal/gate/adopt"
	"github.com/nomad-holdover/holdover/internal/policy"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/test/node"
	"github.com/nomad-holdover/holdover/internal/upstream"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
	"github.com/nomad-holdover/holdover/nomad/structs"
)

func TestOnlyATasksOwnStaleReadIsATemplates(t *testing.T) {
	n := node.New(t, policy.Policy{StaleOK: true})
	task := n.AddTask("alloc", allocrunner.Task{Credentials: []allocrunner.Credential{allocrunner.NewCredential(structs.KindNomad, "jwt")}})
	asks := func(token string, stale bool) bool {
		request := rpcwire.Map{"AuthToken": rpcwire.Text(token), "AllowStale": rpcwire.Bool(stale)}
		owner, isTemplate := (&Relay{Config: Config{Adopter: adopt.New(n.Tasks, n.Monitor(upstream.Servers), "")}}).asker(t.Context(), request.Value())
		must.Eq(t, isTemplate, owner == task)
		return isTemplate
	}
	must.True(t, asks("jwt", true))
	must.False(t, asks("jwt", false) || asks("operator", true) || asks("", true))
}

func TestAQueryIsNamedByWhatCanChangeItsAnswer(t *testing.T) {
	query := rpcwire.Map{"Namespace": rpcwire.Text("default"), "ServiceName": rpcwire.Text("db")}.Value()
	name := digest("Get", query)
	for field, value := range map[string]rpcwire.Value{"MinQueryIndex": rpcwire.Uint(9), "AuthToken": rpcwire.Text("new"), "Future": rpcwire.Text("")} {
		must.Eq(t, name, digest("Get", query.With(field, value)), must.Sprint(field))
	}
	for _, field := range []string{"Namespace", "Choose", "Future"} {
		must.NotEq(t, name, digest("Get", query.With(field, rpcwire.Text("x"))), must.Sprint(field))
	}
	must.NotEq(t, name, digest("List", query))
}

func TestOnlyAServerWithALeaderGivesAnAnswer(t *testing.T) {
	read := queries["Variables.Read"]
	reply := rpcwire.Map{"Index": rpcwire.Uint(7), "Data": rpcwire.Nil}.Value()
	must.Eq(t, query.Leaderless, read.judge(reply, nil).Verdict)

	missing := read.judge(reply.With("KnownLeader", rpcwire.Bool(true)), nil)
	must.Eq(t, query.Answered, missing.Verdict)
	must.True(t, missing.Answer.Empty)

	for err, want := range map[error]query.Verdict{
		errors.New("refused"): query.Failed,
		nomadlink.RemoteError("rpc error: No cluster leader"):               query.Failed,
		nomadlink.RemoteError("rpc error: Permission denied"):               query.Denied,
		nomadlink.RemoteError("RPC Error:: 400,bad choose"):                 query.Failed,
		nomadlink.RemoteError("rpc error: no such key \"1234\" in keyring"): query.Failed,
		nomadlink.RemoteError("No path to region"):                          query.Failed,
	} {
		must.Eq(t, want, read.judge(nil, err).Verdict, must.Sprint(err))
	}
}
