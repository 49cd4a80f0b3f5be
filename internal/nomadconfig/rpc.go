package nomadconfig

import (
	"cmp"
	"time"
)

// RPC is the rpc block, which tunes the connection to the servers. Zero is unset.
type RPC struct {
	AcceptBacklog          int
	KeepAliveInterval      time.Duration
	ConnectionWriteTimeout time.Duration
	StreamCloseTimeout     time.Duration
	DialTimeout            time.Duration
}

func (r *RPC) decode(d *decoder, b block) {
	backlog := &r.AcceptBacklog
	d.integer(b, "accept_backlog", &backlog)
	r.AcceptBacklog = max(*backlog, 0)
	for name, into := range map[string]*time.Duration{
		"keep_alive_interval": &r.KeepAliveInterval, "connection_write_timeout": &r.ConnectionWriteTimeout,
		"stream_close_timeout": &r.StreamCloseTimeout, "dial_timeout": &r.DialTimeout,
	} {
		value := into
		d.duration(b, name, &value)
		*into = max(valueOr(value, 0), 0)
	}
}

func (r RPC) over(earlier RPC) RPC {
	return RPC{
		AcceptBacklog:          cmp.Or(r.AcceptBacklog, earlier.AcceptBacklog),
		KeepAliveInterval:      cmp.Or(r.KeepAliveInterval, earlier.KeepAliveInterval),
		ConnectionWriteTimeout: cmp.Or(r.ConnectionWriteTimeout, earlier.ConnectionWriteTimeout),
		StreamCloseTimeout:     cmp.Or(r.StreamCloseTimeout, earlier.StreamCloseTimeout),
		DialTimeout:            cmp.Or(r.DialTimeout, earlier.DialTimeout),
	}
}
