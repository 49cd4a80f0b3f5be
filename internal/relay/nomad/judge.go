package nomad

import (
	"errors"

	"github.com/nomad-holdover/holdover/client/servicecache"
	"github.com/nomad-holdover/holdover/internal/gate"
	"github.com/nomad-holdover/holdover/internal/query"
	"github.com/nomad-holdover/holdover/internal/upstream/nomadlink"
	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// judge reads a server's reply.
func (s shape) judge(reply rpcwire.Value, err error) gate.Result {
	switch {
	case nomadlink.Says(err, "No cluster leader"):
		return gate.Result{Verdict: query.Failed, Cause: "no leader"}
	case nomadlink.Unanswered(err):
		return gate.Result{Verdict: query.Failed, Cause: "connection lost"}
	case nomadlink.Says(err, "no such key"):
		return gate.Result{Verdict: query.Failed, Cause: "the server lacks an encryption key"}
	case nomadlink.Denied(err):
		return gate.Result{Verdict: query.Denied, Cause: "permission denied"}
	case nomadlink.Says(err, "RPC Error:: 4") && !nomadlink.Says(err, "RPC Error:: 429"), errors.Is(err, rpcwire.ErrTooLarge):
		return gate.Result{Verdict: query.Failed, Cause: "the request is rejected"}
	case err != nil:
		return gate.Result{Verdict: query.Failed, Cause: "server error"}
	}
	result := reply.Get(s.result)
	if s.function == "" {
		result = result.Without("RemoteIP", "TLSName") // they describe the connection
	}
	answer := &servicecache.Answer{
		Body:    reply,
		Index:   reply.Get("Index").Uint(),
		Empty:   result.Empty(),
		Content: servicecache.Sum(result.Canonical()),
	}
	if s.function == "" {
		answer.Index = 0
	} else if !reply.Get("KnownLeader").Bool() {
		// It may come from the old snapshot of a server that has just restarted.
		return gate.Result{Verdict: query.Leaderless, Answer: answer}
	}
	return gate.Result{Verdict: query.Answered, Answer: answer}
}
