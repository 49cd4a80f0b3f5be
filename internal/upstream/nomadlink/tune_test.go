package nomadlink

import (
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/nomadconfig"
)

func TestTheRPCBlockTunesTheSessionButCannotCloseASlowOneSooner(t *testing.T) {
	ours := yamux.Config{AcceptBacklog: 256, ConnectionWriteTimeout: 10 * time.Minute, StreamCloseTimeout: 5 * time.Minute}
	tuned := func(rpc nomadconfig.RPC) yamux.Config {
		config := ours
		(&Link{Config: Config{RPC: rpc}}).tune(&config)
		return config
	}
	must.Eq(t, ours, tuned(nomadconfig.RPC{ConnectionWriteTimeout: time.Second}))
	must.Eq(t,
		yamux.Config{AcceptBacklog: 9, EnableKeepAlive: true, KeepAliveInterval: time.Second, ConnectionWriteTimeout: time.Hour, StreamCloseTimeout: time.Minute},
		tuned(nomadconfig.RPC{AcceptBacklog: 9, KeepAliveInterval: time.Second, ConnectionWriteTimeout: time.Hour, StreamCloseTimeout: time.Minute}))
	must.Eq(t, time.Minute, Config{RPC: nomadconfig.RPC{DialTimeout: time.Minute}}.dialTimeout())
}
