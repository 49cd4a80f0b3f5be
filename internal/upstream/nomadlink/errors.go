package nomadlink

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-holdover/holdover/internal/upstream/rpcwire"
)

// RemoteError is an error that a server sent. Nomad acts on the text of errors,
// so it is passed on unchanged.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

// errLost ends in "EOF" because on that word Nomad repeats a read.
var errLost = errors.New("holdover: the connection to the server was lost: EOF")

// Lost reports whether a call's connection ended under it.
func Lost(err error) bool { return errors.Is(err, errLost) }

// Unreachable is the error for a call during an outage. It must never say "No
// cluster leader", on which Nomad repeats a blocking call without end.
func (l *Link) Unreachable() error {
	length := time.Duration(0)
	if view := l.View(); view.Down() {
		length = view.Age().Round(time.Second)
	}
	return fmt.Errorf("holdover: Nomad servers unreachable for %s; on this node, `holdover alloc status <id>` and `holdover status` still answer", length)
}

// Unanswered reports whether a call failed for want of a working cluster, and
// not on its merits.
func Unanswered(err error) bool {
	if _, remote := errors.AsType[RemoteError](err); !remote {
		return err != nil && !errors.Is(err, rpcwire.ErrTooLarge)
	}
	return Says(err, "No cluster leader", "Not ready to serve consistent reads",
		"leadership lost", "leadership transfer", "node is not the leader", "raft is already shutdown", "timed out enqueuing",
		// from a follower that could not reach its leader
		"rpc error: EOF", "unexpected EOF", "failed to get conn", "failed to start stream", "session shutdown",
		"stream closed", "connection reset", "broken pipe", "i/o deadline reached", "i/o timeout", "lead thread didn't get connection")
}

// Denied reports whether a server refused the caller's token.
func Denied(err error) bool {
	return Says(err, "Permission denied", "allocation is terminal", "allocation does not exist")
}

// Says reports whether a server's error has one of the phrases. Servers prefix
// the errors that they forward, so whole texts cannot be compared.
func Says(err error, phrases ...string) bool {
	remote, _ := errors.AsType[RemoteError](err)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(string(remote), phrase) })
}
