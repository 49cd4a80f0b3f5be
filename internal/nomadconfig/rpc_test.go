package nomadconfig

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestRPCBlocksMergeKeyByKey(t *testing.T) {
	a, err := decodeFile("a.hcl", []byte("rpc {\naccept_backlog = 9\ndial_timeout = \"20s\"\nkeep_alive_interval = \"5s\"\n}"))
	must.NoError(t, err)
	b, err := decodeFile("b.json", []byte(`{"rpc": {"dial_timeout": "40s", "connection_write_timeout": "1h", "stream_close_timeout": "1m"}}`))
	must.NoError(t, err)
	want := RPC{AcceptBacklog: 9, KeepAliveInterval: 5 * time.Second, ConnectionWriteTimeout: time.Hour, StreamCloseTimeout: time.Minute, DialTimeout: 40 * time.Second}
	must.Eq(t, want, merge(a.layer, b.layer, nil).rpc)
}
