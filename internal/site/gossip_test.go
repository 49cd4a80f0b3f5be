package site_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/nomad-holdover/holdover/internal/test/siterig"
)

func TestNodesThatJoinOneHearAll(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	// While it is held on one address, nothing can take the port on all of them.
	held, err := net.Listen("tcp", "127.0.0.1:0")
	must.NoError(t, err)
	defer held.Close()
	rig := siterig.Start(ctx, 5, held.Addr().(*net.TCPAddr).Port)
	defer rig.Close()

	for port := range 3 {
		for _, n := range rig.Nodes {
			n.Register(0, 80+port)
		}
		must.NoError(t, rig.Await(ctx, 80+port, 5))
	}
	status, _, problem := rig.Nodes[4].Status()
	must.Eq(t, "", problem)
	must.SliceLen(t, 4, status.Peers)
	must.Eq(t, 1, status.Peers[0].Queued)
	must.Zero(t, rig.Elsewhere.Load())
}
